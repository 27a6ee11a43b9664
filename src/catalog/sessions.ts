import { toNanoseconds } from "../codec/duration.js";
import type { Session } from "../rpc/types.js";
import { SERF_HEALTH } from "./entries.js";

/** What an agent fills in. The servers alone would tie a session to no check, and give it no lock delay. */
export function sessionDefaults(node: string): Partial<Session> {
  return {
    Node: node,
    NodeChecks: [SERF_HEALTH],
    LockDelay: toNanoseconds(15_000),
    Behavior: "release",
    TTL: "",
  };
}
