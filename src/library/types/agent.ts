import type { TsagentError } from "../../runtime/errors.js";
import type { AgentStatus, Instance, KvEntry, Member, MemberEvent, NodeIdentity, UserEvent } from "./data.js";
import type { Metrics } from "./observing.js";
import type { Duration, ReloadOptions, RequestOptions, WaitOptions } from "./options.js";
import type { Check, CheckDefinition, CheckStatus, Service, ServiceDefinition } from "./services.js";

/** One Consul client node. Every failure of its own is a `TsagentError`. */
export interface Agent {
  readonly node: NodeIdentity;
  /** What the names of services end in, such as `consul`. */
  readonly domain: string;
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
  /** What the agent has done since it started, as data or as the text that Prometheus scrapes. */
  metrics(options?: { format?: "data" }): Promise<Metrics>;
  metrics(options: { format: "prometheus" }): Promise<string>;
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
  /** A `dns.lookup` that knows `*.service.consul`. It is asked once for a connection: `fetch` and `call` pick for each request. */
  readonly lookup: Lookup;

  /** `fetch`, which sends each request for `*.service.consul` to a healthy instance, and retries where that is safe. */
  readonly fetch: typeof fetch;
  /** Runs `work` with a healthy instance, and again with another where that is safe. Rejects with its last error. */
  call<Result>(
    service: string,
    work: (instance: Instance, signal: AbortSignal) => Result | PromiseLike<Result>,
    options?: CallOptions,
  ): Promise<Result>;

  readonly kv: Kv;
  /** Waits, through outages too, until this node holds the lock. */
  lock(key: string, options?: LockOptions): Promise<Lock>;
  /** Sends a user event to the pool, and resolves to its ID. */
  fireEvent(name: string, payload?: string | Uint8Array, options?: FireEventOptions): Promise<string>;

  /** Reads the token and certificate files again, and applies `changes`. If it fails, nothing has changed. */
  reload(changes?: ReloadOptions): Promise<void>;
  /** Takes the services out of the catalog, lets requests finish, leaves the pool and stops. */
  leave(options?: LeaveOptions): Promise<void>;
}

export interface LeaveOptions {
  /** How long callers get to notice that the services have gone. Default 0. */
  drain?: Duration;
  /** Called after the drain, and awaited while discovery still works: close your server here. */
  finish?: () => unknown;
  /** The longest wait for `finish`, and for `fetch` and `call` in flight. Default 10 s. */
  finishTimeout?: Duration;
  /** Cuts these waits short. */
  signal?: AbortSignal;
}

export interface CallOptions extends DiscoverOptions {
  /** The worst status to include. Default `warning`. */
  worstStatus?: CheckStatus;
  /** The work may be repeated even after it has reached an instance. Default false. */
  idempotent?: boolean;
  /** Ends an attempt after this long, with TIMEOUT, and fires its signal. Default: no limit. */
  attemptTimeout?: Duration;
  /** False for an error that is a sound instance's answer, such as a rejected query. By default all are failures. */
  isFailure?: (error: unknown) => boolean;
}

export interface AgentEvents {
  /** Trouble that no call reports. The agent keeps trying. A new listener is told of a problem that still stands. */
  problem: TsagentError;
  member: MemberEvent;
  userEvent: UserEvent;
}

export interface DiscoverOptions extends RequestOptions {
  /** A cluster peer, for the instances that it exports to us. It needs servers of Consul 1.13 or later. */
  peer?: string;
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
