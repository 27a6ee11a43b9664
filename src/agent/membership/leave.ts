import { announceDeparture } from "../../gossip/departure.js";
import type { Pool } from "../../gossip/pool.js";
import { isLive } from "../../gossip/swim/peer-table.js";
import type { GossipNode } from "../../gossip/wire/node.js";
import type { Context } from "../../runtime/context.js";
import { settlesWithin } from "../../runtime/wait.js";
import type { Admission } from "./admission.js";
import type { JoinLoop } from "./join-loop.js";
import { standingIn } from "./standing.js";

const SETTLE_MS = 200;
const CLIENTS_TOLD = 3;

/** Leaves the pool, if it may have heard of us. It takes a few round trips when peers answer, and under 2 s at worst. */
export async function leavePool(
  context: Context,
  pool: Pool,
  loop: JoinLoop,
  admission: Admission,
): Promise<void> {
  const { clock, log } = context;
  const { swim, messenger, pinger } = pool;
  pool.noticePause();
  swim.leaving = true;
  // A join that is under way must not arrive after our leave, and bring us back.
  const settled = await settlesWithin(clock, SETTLE_MS, loop.admitting);
  if (!pool.engaged) return;

  const clients = swim.peers.pick(CLIENTS_TOLD, (peer) => isLive(peer) && !swim.servers.has(peer));
  const known = [...swim.servers, ...clients].map(({ node }) => node);
  // Halfway through a join, the servers may have heard of us before we have merged them.
  const knowsPool = settled && loop.everConfirmed && known.length > 0;
  const unmerged = admission.audience.filter(({ name }) => !known.some((node) => node.name === name));
  const audience = knowsPool ? known : [...unmerged, ...known];
  if (audience.length === 0) return;
  if (swim.stale && !(await catchUp(context, pool, audience))) return;

  pool.broadcasts.clear(["own"]);
  const departure = { record: swim.ownRecord(), intent: pool.serf.ownIntent("leave"), audience };
  const heard = await announceDeparture({ clock, messenger, pinger }, departure);
  if (!heard) log.warn({}, "no member acknowledged our leave; the pool may show us as failed");
}

/** After a pause or a partition our name may be another's, whom our leave would evict. Resolves with false if so. */
async function catchUp({ clock }: Context, pool: Pool, audience: GossipNode[]): Promise<boolean> {
  const view = Promise.any(audience.map((node) => pool.messenger.peek(node, SETTLE_MS)));
  const state = (await settlesWithin(clock, SETTLE_MS, view)) && (await view.catch(() => undefined));
  if (!state) return true;
  if (state.serf) pool.serf.mergeClocks(state.serf, false);
  const { kind } = standingIn(state, pool.swim.self);
  return kind !== "held" && kind !== "reserved";
}
