import type { KvRequest } from "../rpc/requests.js";
import type { KvEntry } from "../rpc/types.js";
import { Table } from "./table.js";

type Content = Pick<KvEntry, "Key" | "Value" | "Flags" | "Session">;

/** The servers' KV store, by the rules of Consul's `state/kvs.go`. */
export class Keys extends Table {
  readonly #entries = new Map<string, KvEntry>();

  get(key: string): KvEntry | undefined {
    return this.#entries.get(key);
  }

  /** In the order of the keys' bytes. */
  list(prefix: string): KvEntry[] {
    return [...this.#entries.values()]
      .filter(({ Key }) => Key.startsWith(prefix))
      .sort((one, other) => Buffer.compare(Buffer.from(one.Key), Buffer.from(other.Key)));
  }

  /** Whether the write's condition held. The caller vouches for the session of a `lock`. */
  apply({ Op, DirEnt }: KvRequest): boolean {
    const { Key, Value, Flags = 0, ModifyIndex = 0, Session } = DirEnt;
    const before = this.get(Key);
    const content = { Key, Value: Value?.length ? Buffer.from(Value) : null, Flags };
    switch (Op) {
      case "set":
      case "cas":
        if (Op === "cas" && ModifyIndex !== (before?.ModifyIndex ?? 0)) return false;
        return this.#set({ ...content, Session: before?.Session }, 0);
      case "lock": {
        if (before?.Session && before.Session !== Session) return false;
        return this.#set({ ...content, Session }, Number(before?.LockIndex ?? 0) + (before?.Session ? 0 : 1));
      }
      case "unlock":
        return !!before?.Session && before.Session === Session && this.#set(content, before.LockIndex);
      case "delete":
      case "delete-cas":
        if (Op === "delete-cas" && before && ModifyIndex !== before.ModifyIndex) return false;
        return this.#delete(before ? [before] : []);
      case "delete-tree":
        return this.#delete(this.list(Key));
    }
  }

  /** Frees the keys that a session holds, and gives their names. */
  release(session: string): string[] {
    const held = [...this.#entries.values()].filter(({ Session }) => Session === session);
    for (const { Key, Value, Flags, LockIndex } of held) this.#set({ Key, Value, Flags }, LockIndex);
    return held.map(({ Key }) => Key);
  }

  /** A write that changes nothing keeps the entry's index. */
  #set(content: Content, LockIndex: KvEntry["LockIndex"]): true {
    const before = this.get(content.Key);
    const isSame =
      before?.LockIndex === LockIndex &&
      before.Flags === content.Flags &&
      before.Session === content.Session &&
      (before.Value && content.Value ? before.Value.equals(content.Value) : before.Value === content.Value);
    if (isSame) return true;
    this.#entries.set(content.Key, { ...content, LockIndex, ...this.stamp(before) });
    this.commit();
    return true;
  }

  #delete(entries: KvEntry[]): true {
    for (const { Key } of entries) this.#entries.delete(Key);
    if (entries.length > 0) this.commit();
    return true;
  }
}
