import { announceDeparture, ORDERING_GAP_MS } from "../../gossip/departure.js";
import { MAX_PRIVATE_SUSPICIONS } from "../../gossip/limits.js";
import type { Pool } from "../../gossip/pool.js";
import { HELPERS, NACK_ALLOWANCE } from "../../gossip/swim/detector.js";
import { userMessage } from "../../gossip/wire/messages.js";
import { type GossipNode, sameAddress } from "../../gossip/wire/node.js";
import { inSlices, type NodeRecord, type PoolState } from "../../gossip/wire/stream.js";
import { type Endpoint, formatEndpoint } from "../../runtime/address.js";
import type { Context } from "../../runtime/context.js";
import { messageOf, TsagentError } from "../../runtime/errors.js";
import { shuffle } from "../../runtime/random.js";
import { sleep } from "../../runtime/wait.js";
import { type Identity, isServer } from "./consul-tags.js";
import { nameHeldBy, nameReservedFor, refusalFor, standingIn } from "./standing.js";

/** Go merges a push/pull only after it has answered, so the answer that lists us may be a later one. */
const CONFIRM_WAITS_MS = [0, 5, 50, 250];
const TAKEOVER_ROUNDS = 3;
/** Clients that hear directly of an eviction. Gossip alone could lose it: our return replaces it in every queue. */
const EVICTION_CLIENTS = 32;
/** A server that missed our arrival, or was not yet ready to accept it, gets it again. */
const REPEAT_AFTER_MS = [250, 2_000];
const RETRACT_WAIT_MS = 100;
const MAX_VOTERS = 5;

/**
 * Gets a pool to hold our name at our address. It looks before it speaks: a pool that would refuse us, or in which
 * a living member has our name, never hears of us.
 */
export class Admission {
  /** Who may have heard of us before we have merged them, and so must hear if we leave. */
  audience: GossipNode[] = [];
  readonly #context: Context;
  readonly #pool: Pool;
  readonly #identity: Identity;

  constructor(context: Context, pool: Pool, identity: Identity) {
    this.#context = context;
    this.#pool = pool;
    this.#identity = identity;
  }

  /** `seen` is what `peer` has just shown us. Resolves with whether its pool had to be told of us. */
  async enter(peer: Endpoint, seen: PoolState): Promise<boolean> {
    const pool = this.#pool;
    const { epoch } = pool.swim;
    await inSlices(seen.records.length, pool.messenger.pause, (index) => {
      const refusal = refusalFor(seen.records[index]!, this.#identity);
      if (refusal) throw refusal;
    });
    const standing = standingIn(seen, pool.swim.self, peer);
    if (pool.engaged && standing.kind === "listed") {
      await this.#adopt(peer, seen, epoch);
      return false;
    }

    if (seen.serf) pool.serf.mergeClocks(seen.serf, false);
    if (pool.engaged && (standing.kind === "held" || standing.kind === "reserved")) {
      if (await this.#winsVote(seen, standing.record.node)) {
        throw new TsagentError("JOIN_FAILED", `${formatEndpoint(peer)} has our name at another address`);
      }
      pool.disengage();
    }
    if (standing.kind === "held") await this.#requireGone(standing.record.node, seen);
    if (standing.kind === "held" || standing.kind === "stuck") await this.#evict(standing.record, seen);
    if (standing.kind !== "absent") pool.swim.skipIncarnation(standing.record.incarnation);
    else if (pool.engaged) pool.swim.skipIncarnation(0); // Others may still hold us dead, though this peer has forgotten us.
    await this.#claim(peer, seen);
    return true;
  }

  async #claim(peer: Endpoint, seen: PoolState): Promise<void> {
    const pool = this.#pool;
    const { swim, serf, messenger } = pool;
    const { clock, log } = this.#context;
    this.#throwIfLeaving();
    const wasEngaged = pool.engaged;
    const knewOthers = wasEngaged && swim.size > 1;
    const { epoch } = swim;
    this.audience = this.#others(seen).filter((node) => isServer(node) || sameAddress(node, peer));
    pool.engaged = true;
    const intent = serf.ownIntent("join");

    let refusal = new TsagentError(
      "JOIN_REFUSED",
      `${formatEndpoint(peer)} answers but does not admit us; its log gives the reason`,
    );
    for (const waitMs of CONFIRM_WAITS_MS) {
      if (waitMs > 0) await sleep(clock, waitMs);
      this.#throwIfLeaving();
      pool.broadcastAlive(intent, this.audience);
      const reply = await messenger.pushPull(peer, pool.state(true, false));
      const standing = standingIn(reply, swim.self);
      if (standing.kind === "listed" && standing.record.incarnation >= swim.incarnation) {
        await this.#adopt(peer, reply, epoch);
        for (const afterMs of REPEAT_AFTER_MS) clock.after(afterMs, () => pool.broadcastAlive());
        // Two pools have met through us, and the peer's side has yet to hear of ours.
        if (knewOthers && !swim.stale) {
          messenger
            .pushPull(peer, pool.state(false, true))
            .catch((error: unknown) => log.debug({ error: messageOf(error) }, "a push/pull failed"));
        }
        return;
      }
      if (standing.kind === "absent") continue;
      const { node, incarnation } = standing.record;
      if (standing.kind === "held") refusal = nameHeldBy(node);
      else if (standing.kind === "reserved") refusal = nameReservedFor(node);
      else if (incarnation >= swim.incarnation) swim.skipIncarnation(incarnation);
      if (standing.kind === "held" || (standing.kind === "reserved" && waitMs > 0)) break;
    }
    if (!wasEngaged) pool.disengage();
    throw refusal;
  }

  /** Takes the peer's view as current, unless we have had cause for doubt since `epoch`. */
  async #adopt(peer: Endpoint, state: PoolState, epoch: number): Promise<void> {
    const { swim } = this.#pool;
    await this.#pool.merge(state);
    if (swim.epoch !== epoch) return;
    const wasStale = swim.stale;
    swim.stale = false;
    // Whom the peer does not list may have gone while we were away. Their turn to be probed could be minutes off.
    const unlisted = wasStale
      ? [...swim.peers.all()].filter((known) => known.state === "alive" && known.epoch !== epoch)
      : [];
    for (const known of unlisted.slice(0, MAX_PRIVATE_SUSPICIONS)) this.#pool.detector.pingOutOfTurn(known);
    for (const server of swim.servers) {
      if (sameAddress(server.node, peer)) swim.heardFrom(server);
      else if (!server.responsive) this.#pool.detector.pingOutOfTurn(server);
    }
  }

  /** Throws unless every way of reaching the holder of our name fails, time after time, while others can hear us. */
  async #requireGone(holder: GossipNode, seen: PoolState): Promise<void> {
    const { pinger, timings } = this.#pool;
    let witnessedRounds = 0;
    for (let round = 0; round < TAKEOVER_ROUNDS; round++) {
      const { via, listening, late, nacked } = await pinger.probe(holder, {
        directMs: 0,
        fallbackMs: timings.probeTimeoutMs * NACK_ALLOWANCE,
        helpers: () => this.#others(seen).slice(0, HELPERS),
      });
      if (via || listening) throw nameHeldBy(holder);
      if (!late && nacked.size > 0) witnessedRounds++;
    }
    if (witnessedRounds * 2 > TAKEOVER_ROUNDS) return;
    const why =
      "it does not answer us, but no other member confirms that; waiting for the pool to find it failed";
    throw new TsagentError(
      "NAME_CONFLICT",
      `our node name is registered at ${formatEndpoint(holder)}: ${why}`,
    );
  }

  /** Leaves on behalf of our own earlier run, which also clears its catalog entry. */
  async #evict(record: NodeRecord, seen: PoolState): Promise<void> {
    const pool = this.#pool;
    const { clock, log, counters } = this.#context;
    this.#throwIfLeaving();
    pool.disengage();
    log.info(
      { address: formatEndpoint(record.node) },
      "replacing the record of an earlier run under our name",
    );
    counters.add("gossip_takeovers");
    const others = this.#others(seen);
    const audience = others.slice(0, others.filter(isServer).length + EVICTION_CLIENTS);
    const intent = pool.serf.leaveIntentFor(record.node.name, false);
    await announceDeparture(
      { clock, messenger: pool.messenger, pinger: pool.pinger },
      { record, intent, audience },
    );
    await sleep(clock, 2 * pool.timings.gossipIntervalMs);
    // A server that had erased us is keeping that intent for our return, and would take us back as leaving.
    const retraction = userMessage(pool.serf.ownIntent("join"));
    await Promise.all(
      others.filter(isServer).map((server) => pool.pinger.ping(server, RETRACT_WAIT_MS, retraction)),
    );
    await sleep(clock, ORDERING_GAP_MS);
  }

  /** One peer's word is not enough to give up our name: it may merely be behind. A tie goes to the lower address. */
  async #winsVote(seen: PoolState, rival: GossipNode): Promise<boolean> {
    const { messenger, swim } = this.#pool;
    const others = this.#others(seen);
    const voters = (others.some(isServer) ? others.filter(isServer) : others).slice(0, MAX_VOTERS);
    const views = await Promise.allSettled(voters.map((voter) => messenger.peek(voter)));
    let ours = 0;
    let theirs = 0;
    for (const view of views) {
      const standing = view.status === "fulfilled" && standingIn(view.value, swim.self);
      if (!standing || standing.kind === "absent") continue;
      if (sameAddress(standing.record.node, swim.self)) ours++;
      else theirs++;
    }
    return (
      ours > theirs || (ours > 0 && ours === theirs && formatEndpoint(swim.self) < formatEndpoint(rival))
    );
  }

  /** The living members in a state, servers first and otherwise at random. */
  #others({ records }: PoolState): GossipNode[] {
    const alive = records.filter(({ node, state }) => state === "alive" && node.name !== this.#identity.node);
    const nodes = shuffle(this.#context.random, alive).map(({ node }) => node);
    return [...new Set([...nodes.filter(isServer), ...nodes])];
  }

  #throwIfLeaving(): void {
    if (this.#pool.swim.leaving) throw new TsagentError("CLOSED", "the agent is leaving");
  }
}
