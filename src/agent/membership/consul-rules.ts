/** What makes a gossip member a Consul client: the rules of Consul's `lanMergeDelegate`, and its reap times. */
import type { PoolRules } from "../../gossip/delegate.js";
import { nameHeldBy } from "../../gossip/join/standing.js";
import { PLAIN_CODEC } from "../../gossip/wire/codec.js";
import type { NodeRecord } from "../../gossip/wire/stream.js";
import type { TsagentError } from "../../runtime/errors.js";
import { parseNetwork } from "../../runtime/network.js";
import { SettingError } from "../../runtime/setting-error.js";
import type { AgentOptions } from "../options.js";
import {
  type MemberIdentity,
  isServer,
  objectionTo,
  requestedReapMs,
  takesLifelines,
} from "./consul-tags.js";

const DEFAULT_RECONNECT_TIMEOUT_MS = 72 * 3_600_000;
/** Serf's `TombstoneTimeout`: how long a member that has left stays listed. */
const TOMBSTONE_MS = 24 * 3_600_000;

export function consulRules(
  us: MemberIdentity & Pick<AgentOptions, "reconnectTimeoutMs" | "allowedCidrs">,
  codec = PLAIN_CODEC,
): PoolRules {
  const failedMs = us.reconnectTimeoutMs ?? DEFAULT_RECONNECT_TIMEOUT_MS;
  const networks = us.allowedCidrs?.map(parseNetwork) ?? [];
  const refusalFor = ({ node, state }: NodeRecord): TsagentError | undefined => {
    if (state === "left" || node.name === us.node) return undefined;
    // The catalog ignores case, so we would write over that member's entries.
    if (state !== "dead" && node.name.toLowerCase() === us.node.toLowerCase()) return nameHeldBy(node);
    const objection = objectionTo(node, us, codec.tagsOf(node));
    return objection && new SettingError("JOIN_REFUSED", objection);
  };
  return {
    isServer,
    takesLifelines: (node) => takesLifelines(node, codec.tagsOf),
    admits: (node) => objectionTo(node, us, codec.tagsOf(node)) === undefined,
    allowsHost: (ip) => networks.length === 0 || networks.some((contains) => contains(ip)),
    refusalFor,
    reapAfterMs: (node, status) =>
      requestedReapMs(node, codec.tagsOf(node)) ?? (status === "left" ? TOMBSTONE_MS : failedMs),
  };
}
