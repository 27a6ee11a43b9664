/** Reads from a peer's state where we stand with its pool. A refused join looks like any other on the wire. */
import { isLive } from "../../gossip/swim/peer-table.js";
import { type GossipNode, sameAddress, tagsOf } from "../../gossip/wire/node.js";
import type { NodeRecord, PoolState } from "../../gossip/wire/stream.js";
import { type Endpoint, formatEndpoint } from "../../runtime/address.js";
import { TsagentError } from "../../runtime/errors.js";
import { phrase, setting, SettingError } from "../../runtime/setting-error.js";
import { type Identity, isServer, objectionTo } from "./consul-tags.js";

export type Standing =
  /** Nobody has our name. */
  | { kind: "absent" }
  | {
      /**
       * - `listed`: alive at our address, as we are now.
       * - `outdated`: ours or free, and a higher incarnation puts it right.
       * - `stuck`: alive at our address, but the servers will not register us until it has left: it has another node
       *   ID, or was pruned from Serf.
       * - `held`: live at another address.
       * - `reserved`: failed at another address, where it stays for 30 s.
       */
      kind: "listed" | "outdated" | "stuck" | "held" | "reserved";
      record: NodeRecord;
    };

/** `peer` is who sent the state. Only a server's word can show that we were pruned. */
export function standingIn({ records, serf }: PoolState, self: GossipNode, peer?: Endpoint): Standing {
  const record = records.find(({ node }) => node.name === self.name);
  if (!record) return { kind: "absent" };
  const { node, state } = record;
  if (state === "left") return { kind: "outdated", record };
  if (!sameAddress(node, self)) return { kind: state === "dead" ? "reserved" : "held", record };
  if (state === "dead") return { kind: "outdated", record };
  const pruned =
    peer !== undefined &&
    serf?.StatusLTimes.has(self.name) === false &&
    records.some((other) => sameAddress(other.node, peer) && isServer(other.node));
  if (pruned || tagsOf(node).id !== tagsOf(self).id) return { kind: "stuck", record };
  return { kind: state === "alive" && node.meta === self.meta ? "listed" : "outdated", record };
}

/** Whether the peer that answered is the member that we meant. Its address may have passed to another pool. */
export function lists({ records }: PoolState, name: string, address: Endpoint): boolean {
  return records.some(({ node }) => node.name === name && sameAddress(node, address));
}

/** Why we must not join a pool that has this member, if we must not. */
export function refusalFor(record: NodeRecord, us: Identity): TsagentError | undefined {
  const { node, state } = record;
  if (state === "left" || node.name === us.node) return undefined;
  // The catalog ignores case, so we would write over that member's entries.
  if (isLive(record) && node.name.toLowerCase() === us.node.toLowerCase()) return nameHeldBy(node);
  const objection = objectionTo(node, us);
  return objection === undefined ? undefined : new SettingError("JOIN_REFUSED", objection);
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
