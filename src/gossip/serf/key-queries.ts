import type { Logger } from "../../runtime/logger.js";
import { messageOf } from "../../runtime/errors.js";
import { SerialQueue } from "../../runtime/serial-queue.js";
import type { Keyring } from "../wire/keyring.js";
import { type SerfBody, serfMessages } from "../wire/serf-messages.js";

const CHANGES = new Map<string, "install" | "use" | "remove">([
  ["_serf_install-key", "install"],
  ["_serf_use-key", "use"],
  ["_serf_remove-key", "remove"],
]);
const LIST = "_serf_list-keys";
/** As many as fit in the 1,024 bytes that Serf allows a response. */
const MAX_LISTED_KEYS = 14;

type Answer = Partial<SerfBody<"keyResponse">>;

/** Answers `consul keyring`, which fails for the whole pool if one member keeps silent. */
export class KeyQueries {
  readonly #log: Logger;
  keyring: Keyring | undefined;
  readonly #saveKeys: (keys: string[]) => Promise<void>;
  readonly #saves = new SerialQueue();

  constructor(log: Logger, keyring: Keyring | undefined, saveKeys: (keys: string[]) => Promise<void>) {
    this.#log = log;
    this.keyring = keyring;
    this.#saveKeys = saveKeys;
  }

  handles(name: string): boolean {
    return name === LIST || CHANGES.has(name);
  }

  /** One at a time, so that an older ring can never be the last one written. */
  save(): Promise<void> {
    return this.#saves.run(() => this.#saveKeys(this.keyring!.toBase64()));
  }

  async answer(name: string, payload: Buffer): Promise<Buffer> {
    const answer = await this.#carryOut(name, payload).catch((error: unknown) => {
      this.#log.warn({ query: name, error: messageOf(error) }, "a keyring request failed");
      return { Result: false, Message: messageOf(error) };
    });
    return serfMessages.encode("keyResponse", answer);
  }

  async #carryOut(name: string, payload: Buffer): Promise<Answer> {
    const keyring = this.keyring;
    if (!keyring) return { Result: false, Message: "gossip encryption is not enabled on this member" };
    const change = CHANGES.get(name);
    if (!change) {
      const keys = keyring.toBase64();
      const Keys = keys.slice(0, MAX_LISTED_KEYS);
      const Message =
        Keys.length < keys.length ? `showing the first ${Keys.length} of ${keys.length} keys` : "";
      return { Result: true, Message, Keys, PrimaryKey: keys[0] };
    }

    const request = serfMessages.decode(payload);
    if (request.kind !== "keyRequest") return { Result: false, Message: "the request holds no key" };
    keyring[change](request.body.Key);
    await this.save();
    this.#log.info({ change, keyCount: keyring.keys.length }, "the gossip keyring has changed");
    return { Result: true };
  }
}
