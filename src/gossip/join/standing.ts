/** Reads from a peer's state how its pool lists us. We must look, because memberlist's reply to a join is no verdict. */
import { type Endpoint, formatEndpoint } from "../../runtime/address.js";
import { TsagentError } from "../../runtime/errors.js";
import { phrase, setting, SettingError } from "../../runtime/setting-error.js";
import { type GossipNode, sameAddress, tagsOf } from "../wire/node.js";
import type { NodeRecord, PoolState } from "../wire/stream.js";

export type Standing =
  /** Nobody has our name. */
  | { kind: "absent" }
  | {
      /**
       * - `listed`: alive at our address, as we are now.
       * - `outdated`: ours or free, and a higher incarnation puts it right.
       * - `stuck`: alive at our address, but the servers will not register us until it has left: it has another node
       *   ID, or was pruned from Serf.
       * - `held`: alive or suspect at another address.
       * - `reserved`: failed at another address, where it stays for 30 s.
       */
      kind: "listed" | "outdated" | "stuck" | "held" | "reserved";
      record: NodeRecord;
    };

/** A prune counts only in a state that is `fromServer`, because only the servers' view decides the catalog. */
export function standingIn({ records, serf }: PoolState, self: GossipNode, fromServer = false): Standing {
  const record = records.find(({ node }) => node.name === self.name);
  if (!record) return { kind: "absent" };
  const { node, state } = record;
  if (state === "left") return { kind: "outdated", record };
  if (!sameAddress(node, self)) return { kind: state === "dead" ? "reserved" : "held", record };
  if (state === "dead") return { kind: "outdated", record };
  const pruned = fromServer && serf?.StatusLTimes.has(self.name) === false;
  if (pruned || tagsOf(node).id !== tagsOf(self).id) return { kind: "stuck", record };
  return { kind: state === "alive" && node.meta === self.meta ? "listed" : "outdated", record };
}

/** Whether the pool has a member of this name that has not left. Serf remembers a failed one longer than SWIM does. */
export function hasNotLeft({ serf }: PoolState, name: string): boolean {
  return serf !== undefined && serf.StatusLTimes.has(name) && !serf.LeftMembers.includes(name);
}

/** Whether the pool has our name at another address. */
export function isElsewhere(standing: Standing): standing is Standing & { kind: "held" | "reserved" } {
  return standing.kind === "held" || standing.kind === "reserved";
}

/** Whether the peer that answered is the member that we meant. Its address may have passed to another pool. */
export function listsMember({ records }: PoolState, name: string, address: Endpoint): boolean {
  return records.some(({ node }) => node.name === name && sameAddress(node, address));
}

/** The one NAME_CONFLICT that waiting does not mend. */
export class NameInUseError extends SettingError {}

export function nameHeldBy(holder: GossipNode): TsagentError {
  const who = `the node name ${JSON.stringify(holder.name)} is held by a living member at ${formatEndpoint(holder)}`;
  return new NameInUseError(
    "NAME_CONFLICT",
    phrase`${who}: stop it, or choose another name with ${setting("node_name")}`,
  );
}

export function nameReservedFor(holder: GossipNode): TsagentError {
  const who = `the node name ${JSON.stringify(holder.name)} failed at ${formatEndpoint(holder)}`;
  return new TsagentError("NAME_CONFLICT", `${who}; waiting out the 30 s for which Consul keeps it there`);
}
