import { type Endpoint, formatEndpoint } from "../../runtime/address.js";
import type { Context } from "../../runtime/context.js";
import { messageOf, TsagentError } from "../../runtime/errors.js";
import { shuffle } from "../../runtime/random.js";
import { phrase, setting, SettingError } from "../../runtime/setting-error.js";
import { sleep } from "../../runtime/wait.js";
import type { PoolRules } from "../delegate.js";
import { announceDeparture, ORDERING_GAP_MS } from "../departure.js";
import { MAX_PRIVATE_SUSPICIONS } from "../limits.js";
import type { ExchangeOptions } from "../messenger.js";
import type { Pool } from "../pool.js";
import { INDIRECT_CHECKS, NACK_ALLOWANCE } from "../swim/detector.js";
import { userMessage } from "../wire/messages.js";
import { type GossipNode, sameAddress } from "../wire/node.js";
import { inSlices, type NodeRecord, type PoolState } from "../wire/stream.js";
import { isListedBy } from "./inquiry.js";
import { isElsewhere, nameHeldBy, nameReservedFor, type Standing, standingIn } from "./standing.js";
import { gatherVotes, winsVote } from "./vote.js";

/** memberlist's `handleConn` replies to a push/pull before it merges it, so only a later reply may list us. */
const CONFIRM_WAITS_MS = [0, 5, 50, 250];
/** For this long after we asked for it, a state will do as our list of members. */
const FRESH_MS = 2_000;
const TAKEOVER_ROUNDS = 3;
/** Clients that hear directly of an eviction. Gossip alone could lose it: our alive message replaces it in queues. */
const EVICTION_CLIENTS = 32;
/** A server that missed our alive message, or was not yet ready to accept it, gets it again. */
const REPEAT_AFTER_MS = [250, 2_000];
const RETRACT_WAIT_MS = 100;

/**
 * Gets a pool to list our name at our address. It reads the pool's state first, so a pool that would refuse us, or
 * in which a living member has our name, never hears of us.
 */
export class Admission {
  /** Who was sent our alive message directly, and so must hear of a leave even if we have not merged them yet. */
  contacted: GossipNode[] = [];
  readonly #context: Context;
  readonly #pool: Pool;
  readonly #rules: PoolRules;
  /** Who was last heard of under our name at another address, until a vote goes our way. */
  #rival: GossipNode | undefined;
  readonly #peekedAt = new WeakMap<PoolState, number>();

  constructor(context: Context, pool: Pool, rules: PoolRules) {
    this.#context = context;
    this.#pool = pool;
    this.#rules = rules;
    pool.swim.contested.on((rival) => (this.#rival = rival));
  }

  async peek(peer: Endpoint, options: ExchangeOptions): Promise<PoolState> {
    const askedAt = this.#context.clock.now();
    const state = await this.#pool.messenger.peek(peer, options);
    this.#peekedAt.set(state, askedAt);
    return state;
  }

  standingWith(peer: Endpoint, state: PoolState): Standing {
    const fromServer = state.records.some(
      ({ node }) => sameAddress(node, peer) && this.#rules.isServer(node),
    );
    return standingIn(state, this.#pool.swim.self, fromServer);
  }

  async join(peer: Endpoint, seen: PoolState): Promise<{ wasListed: boolean }> {
    const pool = this.#pool;
    const { epoch } = pool.swim;
    await inSlices(seen.records.length, pool.messenger.pause, (index) => {
      const refusal = this.#rules.refusalFor(seen.records[index]!);
      if (refusal) throw refusal;
    });
    if (!pool.announced) this.#requireAllowedServer(seen);
    const standing = this.standingWith(peer, seen);
    if (this.#rival && !isElsewhere(standing)) await this.#yieldIfOutvoted(seen, this.#rival);
    if (pool.announced && standing.kind === "listed") {
      await this.#adopt(peer, seen, epoch);
      return { wasListed: true };
    }

    if (seen.serf) pool.serf.mergeClocks(seen.serf, false);
    if (pool.announced && isElsewhere(standing)) {
      if (winsVote(await this.#vote(seen), pool.swim.self, standing.record.node)) {
        throw new TsagentError("JOIN_FAILED", `${formatEndpoint(peer)} has our name at another address`);
      }
      pool.withdraw();
    }
    if (standing.kind !== "absent" && (await this.#shouldEvict(standing, seen)))
      await this.#evict(standing.record, seen);
    if (standing.kind !== "absent") pool.swim.skipIncarnation(standing.record.incarnation);
    // This peer has forgotten us, but others may still hold us dead at our present incarnation.
    else if (pool.announced) pool.swim.skipIncarnation();
    await this.#announce(peer, seen, !isElsewhere(standing) && standing.kind !== "stuck");
    return { wasListed: false };
  }

  /** Otherwise the pool would list us while we list no server, and nothing would say why. */
  #requireAllowedServer({ records }: PoolState): void {
    const servers = records.filter(({ node, state }) => state === "alive" && this.#rules.isServer(node));
    if (!servers[0] || servers.some(({ node }) => this.#rules.allowsHost?.(node.host) !== false)) return;
    throw new SettingError(
      "JOIN_REFUSED",
      phrase`every server, such as ${servers[0].node.host}, is outside ${setting("serf_lan_allowed_cidrs")}`,
    );
  }

  /** Sends our record to the servers and the peer, until the peer lists us. `isFree`: no record is in the way of ours. */
  async #announce(peer: Endpoint, seen: PoolState, isFree: boolean): Promise<void> {
    const pool = this.#pool;
    const { swim, serf, messenger } = pool;
    this.#throwIfCalledOff();
    const wasAnnounced = pool.announced;
    const knewOthers = wasAnnounced && swim.size > 1;
    const { epoch } = swim;
    this.contacted = this.#others(seen).filter(
      (node) => this.#rules.isServer(node) || sameAddress(node, peer),
    );
    pool.announce();
    const intent = serf.ownIntent("join");

    if (isFree && !wasAnnounced && (await this.#entersByInquiry(peer, seen, intent))) {
      await this.#adopt(peer, seen, epoch);
      return this.#followUp(peer, false);
    }

    let refusal = new TsagentError(
      "JOIN_REFUSED",
      `${formatEndpoint(peer)} answers but does not admit us; its log gives the reason`,
    );
    for (const waitMs of CONFIRM_WAITS_MS) {
      if (waitMs > 0) await sleep(this.#context.clock, waitMs);
      this.#throwIfCalledOff();
      pool.broadcastAlive(intent, this.contacted);
      const reply = await messenger.pushPull(peer, pool.localState({ join: true, onlyUs: true }));
      const standing = standingIn(reply, swim.self);
      if (standing.kind === "absent") continue;
      const { node, incarnation } = standing.record;
      if (isElsewhere(standing)) {
        refusal = standing.kind === "held" ? nameHeldBy(node) : nameReservedFor(node);
        // A reservation may have run out, which only the second reply would show.
        if (standing.kind === "held" || waitMs > 0) break;
      } else if (incarnation >= swim.incarnation) {
        if (standing.kind === "listed") {
          await this.#adopt(peer, reply, epoch);
          return this.#followUp(peer, knewOthers);
        }
        swim.skipIncarnation(incarnation);
      }
    }
    if (!wasAnnounced) pool.withdraw();
    throw refusal;
  }

  /** The ordinary join, which needs no push/pull but the peek. In any doubt it leaves the matter to those. */
  async #entersByInquiry(peer: Endpoint, seen: PoolState, intent: Buffer): Promise<boolean> {
    const isFresh = (): boolean =>
      this.#context.clock.now() - (this.#peekedAt.get(seen) ?? -Infinity) < FRESH_MS;
    // A peer that lists no server may be alone or short of UDP, and then heeds only a push/pull.
    const server = this.contacted.find(this.#rules.isServer);
    if (!server || !seen.serf || !isFresh()) return false;
    const member = this.contacted.find((node) => sameAddress(node, peer)) ?? server;
    this.#pool.broadcastAlive(intent, this.contacted);
    return (await isListedBy(this.#context, this.#pool, member, seen.serf.QueryLTime)) && isFresh();
  }

  #followUp(peer: Endpoint, knewOthers: boolean): void {
    const pool = this.#pool;
    const { clock, log } = this.#context;
    for (const afterMs of REPEAT_AFTER_MS) clock.after(afterMs, () => pool.broadcastAlive());
    if (!knewOthers || pool.swim.stale) return;
    // We have joined two pools together, and the peer's side has yet to hear of the members on ours.
    pool.messenger
      .pushPull(peer, pool.localState({ join: false, onlyUs: false }))
      .catch((error: unknown) => log.debug({ error: messageOf(error) }, "a push/pull failed"));
  }

  /** Merges the peer's state. Our view is then current, unless it has gone stale again since `epoch`. */
  async #adopt(peer: Endpoint, state: PoolState, epoch: number): Promise<void> {
    const { swim, detector } = this.#pool;
    await this.#pool.merge(state);
    if (swim.epoch !== epoch) return;
    if (swim.stale) {
      swim.markCurrent();
      // A member that the peer does not list may have gone while we were away, and its turn could be minutes off.
      const unlisted = [...swim.peers.all()].filter(
        (known) => known.state === "alive" && known.epoch !== epoch,
      );
      for (const known of unlisted.slice(0, MAX_PRIVATE_SUSPICIONS)) detector.pingOutOfTurn(known);
    }
    for (const server of swim.servers) {
      if (sameAddress(server.node, peer)) swim.heardFrom(server);
      else if (!server.responsive) detector.pingOutOfTurn(server);
    }
  }

  /** Throws if a living member may have our name. */
  async #shouldEvict(
    { kind, record }: Exclude<Standing, { kind: "absent" }>,
    seen: PoolState,
  ): Promise<boolean> {
    if (kind === "held") await this.#requireGone(record.node, seen);
    if (kind !== "reserved" || !this.#rules.takesLifelines(record.node))
      return kind === "held" || kind === "stuck";
    // Lifelines mark a crashed run as failed before its successor starts. Evicting it spares the successor the 30 s
    // for which Consul reserves the name.
    return this.#requireGone(record.node, seen).then(
      () => true,
      () => false,
    );
  }

  /** Throws unless the holder of our name answers no probe, and other members confirm that in most rounds. */
  async #requireGone(holder: GossipNode, seen: PoolState): Promise<void> {
    const { pinger, timings } = this.#pool;
    let confirmedRounds = 0;
    for (let round = 0; round < TAKEOVER_ROUNDS; round++) {
      const { via, listening, late, nacked } = await pinger.probe(holder, {
        directMs: 0,
        fallbackMs: timings.probeTimeoutMs * NACK_ALLOWANCE,
        helpers: () => this.#others(seen).slice(0, INDIRECT_CHECKS),
      });
      if (via || listening) throw nameHeldBy(holder);
      if (!late && nacked.size > 0) confirmedRounds++;
    }
    if (confirmedRounds * 2 > TAKEOVER_ROUNDS) return;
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
    this.#throwIfCalledOff();
    pool.withdraw();
    log.info(
      { address: formatEndpoint(record.node) },
      "replacing the record of an earlier run under our name",
    );
    counters.add("gossip_takeovers");
    const others = this.#others(seen);
    const servers = others.filter(this.#rules.isServer);
    const recipients = others.slice(0, servers.length + EVICTION_CLIENTS);
    const intent = pool.serf.leaveIntentFor(record.node.name, false);
    // Even if it was alive when we looked, a lifeline's holder may have declared it dead since.
    const revive = this.#rules.takesLifelines(record.node) && !sameAddress(record.node, pool.swim.self);
    const incarnation = record.incarnation + Number(revive);
    await announceDeparture(clock, pool, { record: { ...record, incarnation }, intent, recipients, revive });
    if (revive) pool.swim.skipIncarnation(incarnation);
    await sleep(clock, 2 * pool.timings.gossipIntervalMs);
    // Serf's `upsertIntent` keeps a leave intent for a member that it has erased, and would list us as leaving.
    const retraction = userMessage(pool.serf.ownIntent("join"));
    await Promise.all(servers.map((server) => pool.pinger.ping(server, RETRACT_WAIT_MS, retraction)));
    await sleep(clock, ORDERING_GAP_MS);
  }

  /** Two that join under one name at once can each be listed by a server. Neither may take that one's word for it. */
  async #yieldIfOutvoted(seen: PoolState, rival: GossipNode): Promise<void> {
    const votes = await this.#vote(seen);
    if (votes.some(({ kind }) => kind === "held") && !winsVote(votes, this.#pool.swim.self, rival)) {
      if (this.#pool.announced) this.#pool.withdraw();
      throw nameHeldBy(rival);
    }
    this.#rival = undefined;
  }

  /** The servers vote, if there are any. */
  #vote(seen: PoolState): Promise<Standing[]> {
    const others = this.#others(seen);
    const servers = others.filter(this.#rules.isServer);
    return gatherVotes(this.#pool, servers.length > 0 ? servers : others);
  }

  /** The living members in a state, servers first and otherwise at random. */
  #others({ records }: PoolState): GossipNode[] {
    const { name } = this.#pool.swim.self;
    const alive = records.filter(({ node, state }) => state === "alive" && node.name !== name);
    const nodes = shuffle(this.#context.random, alive).map(({ node }) => node);
    return [...new Set([...nodes.filter(this.#rules.isServer), ...nodes])];
  }

  #throwIfCalledOff(): void {
    this.#pool.throwIfAside();
    if (this.#pool.swim.leaving) throw new TsagentError("CLOSED", "the agent is leaving");
  }
}
