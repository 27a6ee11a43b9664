import type { DataDir } from "../store/data-dir.js";
import type { Journal } from "../store/journal.js";
import { same } from "../catalog/entries.js";
import type { TokenSet } from "../acl/tokens.js";
import { messageOf } from "../runtime/errors.js";
import type { Logger } from "../runtime/logger.js";
import { Topic } from "../runtime/topic.js";
import type { Settings } from "./settings.js";

interface StoredKeyring {
  keys: string[];
  /** A digest of the keys that were configured at the time, to tell a rotation from a change of configuration. */
  configured: string;
}

function sha256(text: string): string {
  return process.getBuiltinModule("node:crypto").createHash("sha256").update(text).digest("hex");
}

/** The same for the same name, so a container with no disk is still the node that it was. Never change this. */
export function deriveNodeId(datacenter: string, node: string): string {
  const digest = sha256(`tsagent/${datacenter}/${node.toLowerCase()}`);
  // Marked as a version 8 UUID, the kind that is left to applications.
  return digest.replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, "$1-$2-8$3-8$4-$5");
}

/** The agent's identity and secrets: what is configured, weighed against what a data directory holds, if any. */
export class Remembered {
  /** Also without a data directory. */
  readonly keysSaved = new Topic<string[]>();
  readonly #settings: Settings;
  readonly #dir: DataDir | undefined;
  readonly #log: Logger;

  constructor(settings: Settings, dir: DataDir | undefined, log: Logger) {
    this.#settings = settings;
    this.#dir = dir;
    this.#log = log;
  }

  nodeId(): string {
    const { nodeId, datacenter, node } = this.#settings;
    const stored = this.#dir?.node.entries.get("id") as string | undefined;
    return nodeId ?? stored ?? this.#dir?.consul.nodeId ?? deriveNodeId(datacenter, node);
  }

  keys(): string[] {
    const configured = this.#settings.encrypt ?? [];
    const dir = this.#keyringDir();
    const stored = dir?.keyring.entries.get("keyring") as StoredKeyring | undefined;
    if (!stored) return dir?.consul.keys ? [...new Set([...dir.consul.keys, ...configured])] : configured;
    // The pool may have rotated away from the configured key, which must then stay retired.
    if (configured.length === 0 || stored.configured === this.#configuredDigest()) return stored.keys;
    const related = configured.some((key) => stored.keys.includes(key));
    return related ? [...new Set([...configured, ...stored.keys])] : configured;
  }

  servers(): string[] {
    return (this.#dir?.servers.entries.get("addresses") as string[] | undefined) ?? [];
  }

  tokens(): TokenSet | undefined {
    return this.#settings.acl?.persistTokens
      ? (this.#dir?.tokens.entries.get("tokens") as TokenSet)
      : undefined;
  }

  /** Undefined unless tokens persist. */
  tokenSaver(): ((tokens: TokenSet) => Promise<void>) | undefined {
    const journal = this.#settings.acl?.persistTokens ? this.#dir?.tokens : undefined;
    return journal && ((tokens) => journal.commit([["tokens", tokens]]));
  }

  /** Rejects if it cannot be stored, so that a step of a rotation is not reported as done. */
  async saveKeys(keys: string[]): Promise<void> {
    const journal = this.#keyringDir()?.keyring;
    if (journal && keys.length > 0)
      await save(journal, "keyring", { keys, configured: this.#configuredDigest() });
    this.keysSaved.emit(keys);
  }

  /** Called once the pool has admitted us, so that nothing that it refuses is ever stored. */
  saveMembership(nodeId: string, keys: string[]): void {
    if (!this.#dir) return;
    this.#warnOnFailure("the node ID", save(this.#dir.node, "id", nodeId));
    this.#warnOnFailure("the keyring", this.saveKeys(keys));
  }

  saveServers(addresses: string[]): void {
    // An outage must not erase the list that would end it.
    if (!this.#dir || addresses.length === 0) return;
    this.#warnOnFailure("the servers' addresses", save(this.#dir.servers, "addresses", addresses.toSorted()));
  }

  #keyringDir(): DataDir | undefined {
    return this.#settings.disableKeyringFile ? undefined : this.#dir;
  }

  #configuredDigest(): string {
    return sha256(JSON.stringify(this.#settings.encrypt ?? []));
  }

  #warnOnFailure(what: string, saving: Promise<void>): void {
    saving.catch((error: unknown) => this.#log.warn({ reason: messageOf(error) }, `cannot store ${what}`));
  }
}

async function save(journal: Journal, key: string, value: unknown): Promise<void> {
  if (!journal.idle || !same(journal.entries.get(key), value)) await journal.commit([[key, value]]);
}
