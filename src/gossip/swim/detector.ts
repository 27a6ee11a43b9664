import type { Cancel } from "../../runtime/clock.js";
import type { Context } from "../../runtime/context.js";
import { shuffle } from "../../runtime/random.js";
import { Topic } from "../../runtime/topic.js";
import { MAX_PRIVATE_SUSPICIONS } from "../limits.js";
import type { GossipTimings } from "../timings.js";
import { type Body, messages } from "../wire/messages.js";
import { suspicionTimeoutMs } from "./formulas.js";
import { isLive, type Peer } from "./peer-table.js";
import type { Pinger, ProbeResult } from "./pinger.js";
import { Suspicions } from "./suspicions.js";
import type { Swim } from "./swim.js";

/** How many helpers are asked to ping a member that has not answered us. */
export const INDIRECT_CHECKS = 3;
const MAX_HEALTH_SCORE = 7;
/** A helper sends its nack a whole probe timeout after we ask, so we must wait longer than that. */
export const NACK_ALLOWANCE = 1.4;

/**
 * Probes members and decides who has failed. Unlike memberlist, it accuses nobody without a witness: someone who
 * can hear us, and who cannot hear the accused either. Without one, the verdict stays private.
 */
export class Detector {
  readonly probed = new Topic<{ peer: Peer; result: ProbeResult }>();
  /** memberlist's `awareness`: it rises while we ourselves seem to be at fault, and lengthens our probes. */
  healthScore = 0;
  readonly #context: Context;
  readonly #timings: GossipTimings;
  readonly #swim: Swim;
  readonly #pinger: Pinger;
  readonly #suspicions: Suspicions;
  /** Peers that failed a probe without a witness, each with the timer for its second probe. */
  readonly #privateSuspicions = new Map<Peer, Cancel>();
  #probing = false;
  #poolHasServers = false;

  constructor(context: Context, timings: GossipTimings, swim: Swim, pinger: Pinger) {
    this.#context = context;
    this.#timings = timings;
    this.#swim = swim;
    this.#pinger = pinger;
    this.#suspicions = new Suspicions(context.clock, timings, (peer, stillOpen) => {
      void this.#onSuspicionTimeout(peer, stillOpen);
    });
    swim.suspected.on(({ peer, accuser, message }) => {
      if (this.#suspicions.accuse(peer, accuser, swim.size)) swim.broadcast(peer, message);
    });
    swim.changed.on(({ peer }) => {
      this.#poolHasServers ||= swim.servers.size > 0;
      this.#suspicions.close(peer);
      this.#closePrivate(peer);
    });
    swim.wentStale.on(() => this.#suspicions.peers().forEach((peer) => this.#clearSuspicion(peer)));
    swim.refuted.on(() => this.#adjustHealth(1));
  }

  /** Call once per probe interval. */
  probeNext(): void {
    const peer = this.#probing ? undefined : this.#swim.peers.nextToProbe();
    if (!peer) return;
    this.#probing = true;
    void this.probe(peer).then(() => (this.#probing = false));
  }

  /** One ordinary probe, with all that follows from it. */
  async probe(peer: Peer): Promise<void> {
    if ((await this.#probe(peer)) === "unwitnessed") this.#suspectPrivately(peer);
  }

  /** At random, with those that answered us last time first. */
  serversOtherThan(target: Peer): Peer[] {
    const servers = [...this.#swim.servers].filter((server) => server !== target);
    return shuffle(this.#context.random, servers).sort((a, b) => Number(b.responsive) - Number(a.responsive));
  }

  /**
   * Another member's push/pull holds this peer to be suspect or dead. That may be old news from the far side of a
   * partition, so we tell only the peer, which can refute it, and then see for ourselves.
   */
  verifySuspicion(peer: Peer, incarnation: number): void {
    if (peer.state !== "alive" || incarnation < peer.incarnation) return;
    this.pingOutOfTurn(
      peer,
      messages.encode("suspect", { ...this.#accusation(peer), Incarnation: incarnation }),
    );
  }

  /** Pings a peer out of turn. */
  pingOutOfTurn(peer: Peer, ...piggyback: Buffer[]): void {
    void this.#pinger.ping(peer.node, this.#timings.probeTimeoutMs, ...piggyback).then((outcome) => {
      if (peer.state !== "alive") return;
      if (outcome === "acked") this.#swim.heardFrom(peer);
      else this.#suspectPrivately(peer);
    });
  }

  /** `unwitnessed`: the peer did not answer, but the fault may be ours. */
  async #probe(peer: Peer): Promise<"settled" | "unwitnessed"> {
    const swim = this.#swim;
    const { counters } = this.#context;
    const { probeIntervalMs, probeTimeoutMs } = this.#timings;
    const { node, incarnation } = peer;
    const { epoch } = swim;
    const roundMs = probeIntervalMs * (this.healthScore + 1);
    counters.add("gossip_probes");
    const result = await this.#pinger.probe(node, {
      directMs: probeTimeoutMs,
      fallbackMs: Math.max(roundMs - probeTimeoutMs, probeTimeoutMs * NACK_ALLOWANCE),
      helpers: () => this.#witnesses(peer, INDIRECT_CHECKS).map((helper) => helper.node),
      // A suspect is told so with the ping, and can refute it at once.
      piggyback: peer.state === "suspect" ? messages.encode("suspect", this.#accusation(peer)) : undefined,
    });
    // News of the peer that arrived meanwhile is newer than this result.
    if (!isLive(peer) || peer.node !== node || peer.incarnation !== incarnation) return "settled";
    this.probed.emit({ peer, result });
    if (result.via) {
      this.#adjustHealth(-1);
      this.#closePrivate(peer);
      if (result.via === "helper") peer.responsive = false;
      else swim.heardFrom(peer);
      return "settled";
    }

    counters.add("gossip_probes_failed");
    const { asked, nacked, late } = result;
    if (late) {
      this.#adjustHealth(1);
      return "settled";
    }
    peer.responsive = false;
    this.#adjustHealth(asked.length === 0 ? 1 : asked.length - nacked.size);
    const inTouch = [...nacked].some(({ name }) => this.#countsAsWitness(swim.peers.get(name)));
    if (inTouch && nacked.size * 2 > asked.length && swim.epoch === epoch && !swim.stale) {
      counters.add("gossip_suspicions_raised");
      this.#declare("suspect", peer);
      return "settled";
    }
    if (!inTouch && !swim.stale) swim.markStale();
    return "unwitnessed";
  }

  /** A suspect's time is up. It may have refuted while we could not hear, so it gets one more ping. */
  async #onSuspicionTimeout(peer: Peer, stillOpen: () => boolean): Promise<void> {
    const { probeTimeoutMs } = this.#timings;
    const servers = this.serversOtherThan(peer);
    const witnesses = this.#poolHasServers
      ? servers.slice(0, INDIRECT_CHECKS)
      : this.#witnesses(peer, INDIRECT_CHECKS);
    let inTouch = false;
    for (const { node } of witnesses) {
      void this.#pinger.ping(node, probeTimeoutMs).then((outcome) => {
        if (outcome === "acked") inTouch = true;
      });
    }
    const piggyback = messages.encode("suspect", this.#accusation(peer));
    const outcome = await this.#pinger.ping(peer.node, probeTimeoutMs, piggyback);
    if (!stillOpen()) return;
    if (outcome === "silent" && inTouch) {
      this.#context.counters.add("gossip_deaths_declared");
      return this.#declare("dead", peer);
    }
    this.#clearSuspicion(peer);
    if (outcome !== "acked") this.#suspectPrivately(peer, 0);
  }

  /** Probes the peer again in a while, and gives up on it if that too fails without a witness. */
  #suspectPrivately(peer: Peer, waitMs = suspicionTimeoutMs(this.#timings, 1, 0)): void {
    const open = this.#privateSuspicions;
    if (!isLive(peer) || open.has(peer) || open.size >= MAX_PRIVATE_SUSPICIONS) return;
    const probeAgain = async (): Promise<void> => {
      const outcome = await this.#probe(peer);
      if (open.get(peer) !== cancel) return;
      open.delete(peer);
      if (outcome === "unwitnessed" && peer.state === "alive") this.#swim.markLost(peer);
    };
    const cancel = this.#context.clock.after(waitMs, () => void probeAgain());
    open.set(peer, cancel);
  }

  /** A server if there is one, then others, with those that answered us last time first. */
  #witnesses(target: Peer, count: number): Peer[] {
    const { peers } = this.#swim;
    const suits = (peer: Peer): boolean => peer !== target && peer.state === "alive";
    const chosen = new Set([
      ...this.serversOtherThan(target).slice(0, 1),
      ...peers.pick(count, (peer) => suits(peer) && peer.responsive),
      ...peers.pick(count, suits),
    ]);
    return [...chosen].slice(0, count);
  }

  /** In a pool that has servers only they count, or clients that are cut off together would confirm each other. */
  #countsAsWitness(peer: Peer | undefined): boolean {
    return !this.#poolHasServers || (peer !== undefined && this.#swim.servers.has(peer));
  }

  #declare(kind: "suspect" | "dead", peer: Peer): void {
    const accusation = this.#accusation(peer);
    const message = messages.encode(kind, accusation);
    if (kind === "dead") this.#swim.handleDead(accusation, message);
    else this.#swim.handleSuspect(accusation, message);
  }

  #accusation({ node, incarnation }: Peer): Body<"suspect"> {
    return { Node: node.name, Incarnation: incarnation, From: this.#swim.self.name };
  }

  #clearSuspicion(peer: Peer): void {
    this.#suspicions.close(peer);
    this.#swim.clearSuspicion(peer);
  }

  #closePrivate(peer: Peer): void {
    this.#privateSuspicions.get(peer)?.();
    this.#privateSuspicions.delete(peer);
  }

  #adjustHealth(delta: number): void {
    this.healthScore = Math.min(MAX_HEALTH_SCORE, Math.max(0, this.healthScore + delta));
  }
}
