import type { TsagentError } from "../../runtime/errors.js";
import type { AgentStatus, Instance, KvEntry, Member, MemberEvent, NodeIdentity, UserEvent } from "./data.js";
import type { Duration, ReloadOptions, RequestOptions, WaitOptions } from "./options.js";
import type { Check, CheckDefinition, CheckStatus, Service, ServiceDefinition } from "./services.js";

/** One Consul client node. Every failure is a `TsagentError`. */
export interface Agent {
  readonly node: NodeIdentity;
  /** Such as `http://127.0.0.1:8500`, with the `http` option. */
  readonly httpAddress: string | undefined;
  /** Such as `127.0.0.1:8600`, with the `dns` option. */
  readonly dnsAddress: string | undefined;
  /** Resolves once the agent has stopped and holds nothing open. */
  readonly closed: Promise<void>;

  /** Waits until this node is in the pool and knows a server. Rejects if the pool refuses it. */
  joined(options?: WaitOptions): Promise<void>;
  status(): Promise<AgentStatus>;
  members(): Promise<Member[]>;
  /** Returns the function that removes the listener. */
  on<Name extends keyof AgentEvents>(name: Name, listener: (event: AgentEvents[Name]) => void): () => void;

  /** Replaces any service of the same ID. It does not wait for the servers: `synced` does. */
  register(service: ServiceDefinition): Promise<Service>;
  /** A check of the whole node. While it is critical, none of the node's services is healthy. */
  registerCheck(check: CheckDefinition): Promise<Check>;
  /** A service that this node has, such as one restored from the data directory. */
  service(id: string): Promise<Service | undefined>;
  check(id: string): Promise<Check | undefined>;
  /** Takes all of the node's services out of healthy results. */
  enableMaintenance(reason?: string): Promise<void>;
  disableMaintenance(): Promise<void>;

  /** The healthy instances of a service. The first call opens a watch, from which later ones are answered. */
  discover(service: string, options?: DiscoverOptions & { allowStale?: boolean }): Promise<Instance[]>;
  /** The healthy instances now, and again after each change. */
  watch(service: string, options?: DiscoverOptions): Watch<{ instances: readonly Instance[] }>;
  /** For the `lookup` option of `net`, `http` and undici. It resolves `*.service.consul`, and passes other names on. */
  readonly lookup: Lookup;

  readonly kv: Kv;
  /** Waits, through outages too, until this node holds the lock. */
  lock(key: string, options?: LockOptions): Promise<Lock>;
  /** Sends a user event to the pool, and resolves to its ID. */
  fireEvent(name: string, payload?: string | Uint8Array, options?: FireEventOptions): Promise<string>;

  /** Reads the token and certificate files again, and applies `changes`. If it fails, nothing has changed. */
  reload(changes?: ReloadOptions): Promise<void>;
  /** Takes the services out of the catalog, waits for `drain`, leaves the pool and stops. `signal` cuts the drain short. */
  leave(options?: { drain?: Duration; signal?: AbortSignal }): Promise<void>;
}

export interface AgentEvents {
  /** Trouble that no call reports. The agent keeps trying. A new listener is told of a problem that still stands. */
  problem: TsagentError;
  member: MemberEvent;
  userEvent: UserEvent;
}

export interface DiscoverOptions extends RequestOptions {
  /** Only instances that have all of these. */
  tags?: readonly string[];
  /** The worst status to include. Default `passing`. */
  worstStatus?: CheckStatus;
}

/** A slow reader skips to the latest answer. `stale` marks one that the servers cannot confirm just now. */
export type Watch<Answer> = AsyncIterableIterator<Answer & { stale: boolean }>;

export type Lookup = (
  hostname: string,
  options: { family?: number | "IPv4" | "IPv6"; all?: boolean; hints?: number },
  callback: (
    error: (Error & { code?: string }) | null,
    address: string | { address: string; family: number }[],
    family?: number,
  ) => void,
) => void;

export interface KvWriteOptions extends RequestOptions {
  /** Act only if the key's `modifyIndex` is this. For `put`, 0 means that the key must not exist. */
  cas?: number;
}

export interface Kv {
  get(key: string, options?: RequestOptions): Promise<KvEntry | undefined>;
  list(prefix: string, options?: RequestOptions): Promise<KvEntry[]>;
  /** Resolves to false if `cas` did not match. */
  put(
    key: string,
    value: string | Uint8Array,
    options?: KvWriteOptions & { flags?: number | bigint },
  ): Promise<boolean>;
  /** Resolves to false if `cas` did not match. */
  delete(key: string, options?: KvWriteOptions): Promise<boolean>;
  deletePrefix(prefix: string, options?: RequestOptions): Promise<void>;
  watch(key: string, options?: RequestOptions): Watch<{ entry: KvEntry | undefined }>;
  watchPrefix(prefix: string, options?: RequestOptions): Watch<{ entries: readonly KvEntry[] }>;
}

export interface LockOptions extends WaitOptions {
  /** What others read in the key. Default: the node's name. */
  value?: string | Uint8Array;
  /** How long the lock outlives contact with the servers, from 10 s to 60 s. Default 15 s. */
  ttl?: Duration;
  token?: string;
}

export interface Lock {
  readonly key: string;
  /** Higher for each later holder, so that a resource can refuse an earlier one. */
  readonly fence: number;
  /** Fires when the lock is no longer held, with a reason whose code is LOCK_LOST, or CLOSED after `release`. */
  readonly signal: AbortSignal;
  /** Lets the next holder in at once. It never rejects: if no server hears of it, the lock runs out. */
  release(): Promise<void>;
}

/** Each filter is a regular expression. Only nodes that match them all hear the event. */
export interface FireEventOptions extends RequestOptions {
  nodeFilter?: string;
  serviceFilter?: string;
  tagFilter?: string;
}
