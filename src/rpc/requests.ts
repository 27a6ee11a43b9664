// The arguments that we send, under Go's field names. A field that is undefined is left out.
import type { AclQuestion, Nanoseconds, Uint64 } from "./types.js";

/** Every call has these. The agent fills in its own datacenter and its default token. */
export interface Scope {
  Datacenter?: string;
  Token?: string;
  /** For reads of the catalog: the cluster peer whose exported entries are wanted, in place of our own. */
  PeerName?: string;
}

/** Go's `QueryOptions`. */
export interface ReadOptions {
  AllowStale?: boolean;
  RequireConsistent?: boolean;
  MinQueryIndex?: Uint64;
  MaxQueryTime?: Nanoseconds;
  Filter?: string;
}

export interface NodeChoice {
  NodeMetaFilters?: Record<string, string>;
  /** The node by whose distance the answer is sorted. */
  Source?: { Datacenter?: string; Node?: string; Ip?: string };
}

export interface ByService extends NodeChoice {
  ServiceName?: string;
  ServiceTags?: string[];
  /** Whether `ServiceTags` counts. */
  TagFilter?: boolean;
  ServiceAddress?: string;
}

export interface ByNode {
  Node: string;
}

export interface Deregistration {
  Node?: string;
  ServiceID?: string;
  CheckID?: string;
}

export interface BySession {
  SessionID: string;
  /** The same, for servers before 1.7. */
  Session?: string;
}

export interface KvRequest {
  Op: "set" | "cas" | "lock" | "unlock" | "delete" | "delete-cas" | "delete-tree";
  DirEnt: { Key: string; Value?: Uint8Array; Flags?: Uint64; ModifyIndex?: Uint64; Session?: string };
}

export interface QueryExecution extends Pick<NodeChoice, "Source"> {
  QueryIDOrName: string;
  Agent: { Datacenter: string; Node: string };
  Limit?: Uint64;
  Connect?: boolean;
}

export interface KeyringRequest {
  Operation: string;
  Key?: string;
  RelayFactor?: Uint64;
  LocalOnly?: boolean;
}

export interface Authorization {
  Requests: readonly AclQuestion[];
}
