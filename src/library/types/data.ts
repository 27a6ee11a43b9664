import type { ErrorCode } from "../../runtime/errors.js";
import type { CheckStatus } from "./services.js";

export interface NodeIdentity {
  readonly name: string;
  readonly id: string;
  readonly datacenter: string;
  /** The advertised IP. Without `bind` or `advertise`, it is a guess until the node has joined. */
  readonly address: string;
  /** The advertised gossip port. */
  readonly port: number;
}

/** Instances are frozen, because every caller is given the same ones. */
export interface Instance {
  readonly id: string;
  readonly name: string;
  /** The service's own address, or else its node's. */
  readonly address: string;
  /** For a service with named ports, the default one. */
  readonly port: number;
  /** Its named ports, which servers have had since Consul 1.22. */
  readonly ports: Readonly<Record<string, number>>;
  readonly tags: readonly string[];
  readonly meta: Readonly<Record<string, string>>;
  /** The worst among its checks and its node's. */
  readonly status: CheckStatus;
  /** Its weight for that status: 0 if critical. */
  readonly weight: number;
  readonly node: string;
  readonly datacenter: string;
}

export interface KvEntry {
  readonly key: string;
  /** The value, read as UTF-8. */
  readonly value: string;
  readonly bytes: Uint8Array;
  /** A bigint only above 2^53. */
  readonly flags: number | bigint;
  /** For `cas`. */
  readonly modifyIndex: number;
  /** The session that holds the key as a lock. */
  readonly session?: string;
}

export interface Member {
  name: string;
  address: string;
  port: number;
  status: "alive" | "leaving" | "left" | "failed";
  server: boolean;
  tags: Record<string, string>;
}

export interface MemberEvent {
  type: "join" | "update" | "leave" | "failed" | "reap";
  member: Member;
}

export interface UserEvent {
  id: string;
  name: string;
  /** The payload, read as UTF-8. */
  payload: string;
  bytes: Uint8Array;
}

export interface SyncState {
  /** `deferred`: only the output differs, and it is held back. `refused`: the servers said no, and are asked again. */
  state: "synced" | "pending" | "deferred" | "refused";
  reason?: string;
  code?: ErrorCode;
}

export interface AgentStatus {
  /** Whether the catalog can be trusted to reflect this node. */
  ready: boolean;
  /** Why not. */
  reason?: string;
  membership: { phase: string; reason?: string; code?: ErrorCode; members: number };
  /** In order of use. */
  servers: { name: string; address: string; lastError?: string }[];
  services: { id: string; name: string; sync: SyncState }[];
  checks: { id: string; serviceId: string; status: CheckStatus; sync: SyncState }[];
}
