import type { DataDir } from "../store/data-dir.js";
import type { TokenSet } from "../acl/tokens.js";
import { messageOf } from "../runtime/errors.js";
import type { Logger } from "../runtime/logger.js";
import { Topic } from "../runtime/topic.js";
import type { AgentSettings } from "./settings.js";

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

/** The version and variant digits that `deriveNodeId` sets. */
const DERIVED_ID = /^.{14}8.{4}8/;

/** The agent's identity and secrets: what is configured, weighed against what a data directory holds, if any. */
export class Remembered {
  /** Fires at each save of the keyring, whether or not there is a data directory. */
  readonly keysSaved = new Topic<string[]>();
  readonly #settings: AgentSettings;
  readonly #dir: DataDir | undefined;
  readonly #log: Logger;

  constructor(settings: AgentSettings, dir: DataDir | undefined, log: Logger) {
    this.#settings = settings;
    this.#dir = dir;
    this.#log = log;
  }

  nodeId(): string {
    const { nodeId, datacenter, node } = this.#settings;
    const stored = this.#dir?.node.entries.get("id") as string | undefined;
    const owner = this.#dir?.node.entries.get("name") as string | undefined;
    // A directory that was copied into an image would otherwise give every container the same ID.
    const isAnotherNodes = owner !== undefined && owner !== node.toLowerCase();
    const inherited = isAnotherNodes ? undefined : (stored ?? this.#dir?.consul.nodeId);
    return nodeId ?? inherited ?? deriveNodeId(datacenter, node);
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
    const file = this.#settings.acl?.persistTokens ? this.#dir?.tokens : undefined;
    return file && ((tokens) => file.commit([["tokens", tokens]]));
  }

  /** Rejects if it cannot be stored, so that a step of a rotation is not reported as done. */
  async saveKeys(keys: string[]): Promise<void> {
    const file = this.#keyringDir()?.keyring;
    if (keys.length > 0) await file?.commit([["keyring", { keys, configured: this.#configuredDigest() }]]);
    this.keysSaved.emit(keys);
  }

  /** Called once the pool has admitted us, so that nothing that it refuses is ever stored. */
  saveMembership(nodeId: string, keys: string[]): void {
    if (!this.#dir) return;
    const isOurs = this.#settings.nodeId === undefined && DERIVED_ID.test(nodeId);
    const owner = isOurs ? this.#settings.node.toLowerCase() : null;
    this.#warnOnFailure(
      "the node ID",
      this.#dir.node.commit([
        ["id", nodeId],
        ["name", owner],
      ]),
    );
    this.#warnOnFailure("the keyring", this.saveKeys(keys));
  }

  saveServers(addresses: string[]): void {
    // In an outage no server is alive, and the stored addresses are what a restart needs to find them again.
    if (!this.#dir || addresses.length === 0) return;
    this.#warnOnFailure(
      "the servers' addresses",
      this.#dir.servers.commit([["addresses", addresses.toSorted()]]),
    );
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
