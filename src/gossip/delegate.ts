/** What gossip needs from the layer above, as memberlist's delegates do. */
import type { TsagentError } from "../runtime/errors.js";
import type { GossipNode } from "./wire/node.js";
import type { NodeRecord } from "./wire/stream.js";

/** What gossip finds out about our own place in the pool. */
export type GossipEvent =
  /** We are about to act under our name, or have stopped doing so. */
  | "announced"
  | "withdrawn"
  /** A peer has joined us, which puts us in its pool. */
  | "invited"
  /** An alive message gives our name at another address. */
  | "nameContested"
  /** A peer's record of us is not what we announced. */
  | "mislisted"
  /** We have refuted our death, or a peer has no record of us at all. */
  | "dropped"
  /** Someone has run `force-leave -prune` on us. */
  | "pruned"
  /** The process did not run for some seconds. */
  | "paused"
  /** Our view of the pool can no longer be trusted: see `Swim.stale`. */
  | "wentStale"
  | "lastServerLost"
  | "serverAppeared";

/** Gossip keeps no membership state of its own. It reports events, and asks for the state that follows from them. */
export interface GossipDelegate {
  isAnnounced(): boolean;
  isAside(): boolean;
  isLeaving(): boolean;
  notify(event: GossipEvent): void;
}

/** What the layer above makes of members' tags. */
export interface PoolRules {
  isServer(node: GossipNode): boolean;
  /** Whether it holds lifelines, and asks for its own. */
  takesLifelines(node: GossipNode): boolean;
  /** Whether to accept an alive message about it. */
  admits(node: GossipNode): boolean;
  /** Whether a member may have this IP, and whether alive messages from it count. Default: yes. */
  allowsHost?(ip: string): boolean;
  /** Why we must not join a pool that has this member, if we must not. */
  refusalFor(record: NodeRecord): TsagentError | undefined;
  /** How long a member that has gone stays listed. */
  reapAfterMs(node: GossipNode, status: "left" | "failed"): number;
}
