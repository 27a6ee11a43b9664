import type { Context } from "../runtime/context.js";
import { settlesWithin } from "../runtime/wait.js";
import { announceDeparture } from "./departure.js";
import { isElsewhere, standingIn } from "./join/standing.js";
import type { Pool } from "./pool.js";
import { isLive } from "./swim/peer-table.js";
import type { GossipNode } from "./wire/node.js";

const PEEK_MS = 200;
const CLIENTS_TOLD = 3;

/**
 * Leaves the pool, if it may have heard of us. It takes a few round trips when peers answer, and under 2 s at worst.
 * `contacted` are those that our last join told of us. They matter only `midJoin`, or if we know nobody else.
 */
export async function leavePool(
  context: Context,
  pool: Pool,
  contacted: GossipNode[],
  midJoin: boolean,
): Promise<void> {
  const { swim } = pool;
  pool.noticePause();
  pool.lifelines?.own.releaseAll();
  if (!pool.announced) return;

  const clients = swim.peers.pick(CLIENTS_TOLD, (peer) => isLive(peer) && !swim.servers.has(peer));
  const known = [...swim.servers, ...clients].map(({ node }) => node);
  const unmerged = contacted.filter(({ name }) => !known.some((node) => node.name === name));
  const recipients = midJoin || known.length === 0 ? [...unmerged, ...known] : known;
  if (recipients.length === 0) return;
  if (swim.stale && (await nameHasMoved(context, pool, recipients))) return;

  pool.broadcasts.clear(["own"]);
  const departure = { record: swim.ownRecord(), intent: pool.serf.ownIntent("leave"), recipients };
  const heard = await announceDeparture(context.clock, pool, departure);
  if (!heard) context.log.warn({}, "no member acknowledged our leave; the pool may show us as failed");
}

/** After a pause or a partition our name may be another's, whom our leave would evict. */
async function nameHasMoved({ clock }: Context, pool: Pool, peers: GossipNode[]): Promise<boolean> {
  const view = Promise.any(peers.map((peer) => pool.messenger.peek(peer, { timeoutMs: PEEK_MS })));
  if (!(await settlesWithin(clock, PEEK_MS, view))) return false;
  const state = await view.catch(() => undefined);
  if (!state) return false;
  // Our leave intent must be newer than any that we missed.
  if (state.serf) pool.serf.mergeClocks(state.serf, false);
  return isElsewhere(standingIn(state, pool.swim.self));
}
