import type { Context } from "../../runtime/context.js";
import { sleep } from "../../runtime/wait.js";
import type { Pool } from "../pool.js";
import { INDIRECT_CHECKS } from "../swim/detector.js";
import { isLive, type Peer } from "../swim/peer-table.js";
import { messages } from "../wire/messages.js";
import type { GossipNode } from "../wire/node.js";

/**
 * The kernel closes a dead process's sockets one by one, and often the lifeline before the listener. A dial in
 * between is accepted and then reset, so there are several.
 */
const DIAL_WAITS_MS = [0, 1, 4, 15, 40, 140];
const DIAL_TIMEOUT_MS = 150;
/** How long a member whose port refuses us has to answer a ping, on top of two round trips to a server. */
const LAST_WORD_MS = 50;
const TELL_TRIES = 3;
const TELL_WAIT_MS = 100;

/**
 * A member's kernel has closed its lifeline. Declares it dead if its port refuses us, it answers no ping, and a
 * server answers ours. In any doubt this does nothing, and leaves the member to the ordinary probe.
 */
export async function declareIfCrashed(context: Context, pool: Pool, member: Peer): Promise<void> {
  const { swim } = pool;
  const { node, incarnation } = member;
  const { epoch } = swim;
  if (swim.stale || !(await refusesConnections(context, pool, node))) return;
  if (!(await staysSilent(context, pool, member))) return;

  pool.noticePause();
  const viewIsCurrent = swim.epoch === epoch && pool.announced && !swim.leaving;
  // A later run at the same address announces itself with a higher incarnation.
  if (!viewIsCurrent || !isLive(member) || member.node !== node || member.incarnation !== incarnation) return;

  context.counters.add("gossip_crashes_declared");
  context.log.info(
    { member: node.name },
    "a member's process has ended without a leave; telling the servers",
  );
  const accusation = { Node: node.name, Incarnation: incarnation, From: swim.self.name };
  const death = messages.encode("dead", accusation);
  for (const server of swim.serverNodes()) void tell(pool, server, death);
  // If anything does live there, it can refute this at once.
  pool.messenger.send(node, death);
  swim.handleDead(accusation, death);
}

async function refusesConnections({ clock }: Context, { pinger }: Pool, node: GossipNode): Promise<boolean> {
  for (const waitMs of DIAL_WAITS_MS) {
    if (waitMs > 0) await sleep(clock, waitMs);
    const outcome = await pinger.pingOverTcp(node, DIAL_TIMEOUT_MS);
    if (outcome === "refused" || outcome === "acked") return outcome === "refused";
  }
  return false;
}

/** A firewall can refuse us too, so the member is pinged, both by us and by servers, whose path to it is another. */
async function staysSilent({ clock }: Context, pool: Pool, member: Peer): Promise<boolean> {
  const { pinger, detector, timings } = pool;
  const servers = detector
    .serversOtherThan(member)
    .slice(0, INDIRECT_CHECKS)
    .map(({ node }) => node);
  const aServerAnswers = (): Promise<boolean> =>
    new Promise((resolve) => {
      const pings = servers.map(async (server) => {
        if ((await pinger.ping(server, timings.probeTimeoutMs)) === "acked") resolve(true);
      });
      void Promise.all(pings).then(() => resolve(false));
    });

  // An ack ends the probe. So does its timeout, after which an ack would go unnoticed.
  let isWaiting = true;
  const plan = { directMs: 0, fallbackMs: timings.probeTimeoutMs, helpers: () => servers };
  void pinger.probe(member.node, plan).then(() => (isWaiting = false));
  if (!(await aServerAnswers())) return false;
  await sleep(clock, LAST_WORD_MS);
  // This answer queues behind any ack that has reached our socket, so a stall of ours hides none.
  return (await aServerAnswers()) && isWaiting;
}

async function tell({ pinger }: Pool, server: GossipNode, death: Buffer): Promise<void> {
  for (let tries = 0; tries < TELL_TRIES; tries++) {
    if ((await pinger.ping(server, TELL_WAIT_MS, death)) === "acked") return;
  }
}
