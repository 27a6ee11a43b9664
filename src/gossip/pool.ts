import type { Endpoint } from "../runtime/address.js";
import { repeat } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { TsagentError } from "../runtime/errors.js";
import { randomInt } from "../runtime/random.js";
import type { GossipDelegate, PoolRules } from "./delegate.js";
import { inboundHandlers } from "./inbound.js";
import { Lifelines } from "./lifelines/lifelines.js";
import { Messenger } from "./messenger.js";
import { readCoordinate, Vivaldi } from "./serf/coordinate.js";
import { KeyQueries } from "./serf/key-queries.js";
import { MemberTable } from "./serf/member-table.js";
import { Serf } from "./serf/serf.js";
import { Broadcasts } from "./swim/broadcasts.js";
import { Detector } from "./swim/detector.js";
import { retransmitLimit } from "./swim/formulas.js";
import { isLive } from "./swim/peer-table.js";
import { Pinger } from "./swim/pinger.js";
import { GOSSIP_TO_THE_DEAD_MS, Swim } from "./swim/swim.js";
import { UdpWatch } from "./swim/udp-watch.js";
import type { GossipTimings } from "./timings.js";
import type { Transport } from "./transport.js";
import type { Codec } from "./wire/codec.js";
import { Envelope, type EnvelopeOptions } from "./wire/envelope.js";
import { messages, userMessage } from "./wire/messages.js";
import { type GossipNode, nodeToWire, sameAddress } from "./wire/node.js";
import { inSlices, type NodeRecord, type PoolState } from "./wire/stream.js";

export interface PoolOptions extends EnvelopeOptions {
  transport: Transport;
  codec?: Codec;
  self: GossipNode;
  timings: GossipTimings;
  delegate: GossipDelegate;
  rules: PoolRules;
  coordinates: boolean;
  saveKeys(keys: string[]): Promise<void>;
}

/** A pause this long may have got us declared dead, and has left old news in the socket's buffer. */
const PAUSE_MS = 3_000;
const REAP_INTERVAL_MS = 15_000;

/** The parts of one member, SWIM's and Serf's, wired together with their timers. The agent sees only gossip.ts. */
export class Pool {
  readonly messenger: Messenger;
  readonly timings: GossipTimings;
  readonly broadcasts: Broadcasts;
  readonly swim: Swim;
  readonly pinger: Pinger;
  readonly detector: Detector;
  readonly members: MemberTable;
  readonly keyQueries: KeyQueries;
  readonly serf: Serf;
  readonly vivaldi: Vivaldi;
  /** Only if our own tags say that we take part. */
  readonly lifelines: Lifelines | undefined;
  /** See `PoolState.sender`. */
  readonly sender: number;
  readonly udp = new UdpWatch();
  readonly #context: Context;
  readonly #delegate: GossipDelegate;
  #lastAwakeAt: number;
  #nextRoundAt = 0;
  #roundIsDue = false;
  #hasMerged = false;

  constructor(context: Context, options: PoolOptions) {
    const { clock, counters, log, random } = context;
    const { timings, delegate, rules } = options;
    const messenger = new Messenger(context, options.transport, new Envelope(options), options.codec);
    const sendLimit = (): number => retransmitLimit(timings, swim.size);
    const broadcasts = new Broadcasts(counters, messenger.packetRoomBytes, sendLimit);
    const swim: Swim = new Swim(context, options.self, broadcasts, { ...rules, ...delegate });
    const members = new MemberTable(clock, rules.reapAfterMs);
    const keyQueries = new KeyQueries(log, options.keyring, options.saveKeys);
    this.#context = context;
    this.#delegate = delegate;
    this.messenger = messenger;
    this.sender = randomInt(random, 2 ** 32);
    this.timings = timings;
    this.broadcasts = broadcasts;
    this.swim = swim;
    this.members = members;
    this.keyQueries = keyQueries;
    this.pinger = new Pinger(context, {
      messenger,
      self: () => swim.self,
      fill: (...parts) => broadcasts.fill(...parts),
    });
    this.detector = new Detector(context, timings, swim, this.pinger);
    this.serf = new Serf(context, { messenger, broadcasts, swim, members, keyQueries });
    this.vivaldi = new Vivaldi(random);
    if (rules.takesLifelines(options.self))
      this.lifelines = new Lifelines(context, this, rules, options.transport);

    messenger.knows = (name) => name === swim.self.name || members.get(name) !== undefined;
    broadcasts.queued.on(() => this.#scheduleRound());
    swim.refuted.on((claim) => {
      this.broadcastAlive();
      if (claim !== "outdated") log.warn({ claim }, "refuted a claim that we have failed");
    });
    swim.changed.on(({ peer }) => {
      if (!isLive(peer)) peer.lastRttUs = peer.earlierRttUs = -1;
    });
    this.serf.forcedOut.on(() => this.broadcastAlive(this.serf.ownIntent("join")));
    this.detector.probed.on(({ peer, result }) => {
      this.udp.sawProbe(result, swim.self.port);
      const theirs = options.coordinates && result.direct && readCoordinate(result.direct.payload);
      if (theirs) this.vivaldi.observe(peer, theirs, result.direct!.rttMs / 1000);
    });

    this.#lastAwakeAt = clock.now();
    repeat(clock, () => timings.probeIntervalMs, this.#tick);
    repeat(clock, () => REAP_INTERVAL_MS, members.reap.bind(members));
    messenger.listen(inboundHandlers(context, this, options));
  }

  /** Whether we act under our name. */
  get announced(): boolean {
    return this.#delegate.isAnnounced();
  }

  /** Throws while nobody may hear that we are alive. */
  throwIfAside(): void {
    if (this.#delegate.isAside()) throw new TsagentError("CLOSED", "this agent is staying out of the pool");
  }

  announce(): void {
    this.#delegate.notify("announced");
  }

  setEncryption(options: EnvelopeOptions): void {
    this.messenger.envelope.configure(options);
    this.broadcasts.roomBytes = this.messenger.packetRoomBytes;
    this.keyQueries.keyring = options.keyring;
  }

  /** Stops acting under our name, without telling anyone. */
  withdraw(): void {
    this.#delegate.notify("withdrawn");
    this.lifelines?.own.releaseAll();
    this.broadcasts.clear();
    this.swim.markStale();
  }

  /** Gossips our alive message, and `intent` if given. The servers and `alsoTo` get both directly as well. */
  broadcastAlive(intent?: Buffer, alsoTo: readonly Endpoint[] = []): void {
    if (!this.announced || this.swim.leaving) return;
    const parts = [this.swim.aliveMessage(), ...(intent ? [userMessage(intent)] : [])];
    parts.forEach((part, at) => this.broadcasts.add("own", part, String(at)));
    for (const to of [...alsoTo, ...this.swim.serverNodes()]) this.messenger.send(to, ...parts);
  }

  /** Our side of a push/pull. */
  localState({ join, onlyUs }: { join: boolean; onlyUs: boolean }): PoolState {
    const records = onlyUs ? [this.swim.ownRecord()] : this.swim.records();
    return { join, records, serf: this.serf.localState(onlyUs), sender: this.sender };
  }

  async merge({ records, serf }: PoolState): Promise<void> {
    // What we learn at our first merge is news to us alone, so it is not gossiped.
    const isFirst = !this.#hasMerged;
    this.#hasMerged = true;
    const { epoch } = this.swim;
    if (serf) this.serf.mergeClocks(serf, isFirst);
    await inSlices(records.length, this.messenger.pause, (index) => {
      if (this.announced && this.swim.epoch === epoch) this.#mergeRecord(records[index]!, !isFirst);
    });
    if (serf && this.announced) this.serf.mergeState(serf);
  }

  /** After a pause, packets may be read before any timer fires, so every entry point calls this first. */
  noticePause(): void {
    const { clock, counters, log } = this.#context;
    const now = clock.now();
    const stallMs = now - this.#lastAwakeAt - this.timings.probeIntervalMs;
    if (stallMs < PAUSE_MS) return;
    this.#lastAwakeAt = now;
    if (!this.announced) return;
    counters.add("gossip_stalls");
    log.warn({ stallMs: Math.round(stallMs) }, "the process was paused; checking our membership");
    this.swim.markStale();
    this.#delegate.notify("paused");
  }

  #mergeRecord({ node, incarnation, state }: NodeRecord, rebroadcast: boolean): void {
    const { swim } = this;
    const about = { Node: node.name, Incarnation: incarnation };
    if (state === "alive") {
      const message = (): Buffer | undefined =>
        rebroadcast ? messages.encode("alive", { ...about, ...nodeToWire(node) }) : undefined;
      swim.handleAlive(node, incarnation, message);
    }
    const peer = swim.peers.get(node.name);
    const known = node.name === swim.self.name ? swim.self : peer?.node;
    if (!known || !sameAddress(known, node)) return;
    if (state === "alive") {
      // The sender has confirmed our record, so we may pass it on again.
      if (peer?.state === "alive" && incarnation >= peer.incarnation) peer.epoch = swim.epoch;
    } else if (peer && state !== "left") {
      this.detector.verifySuspicion(peer, incarnation);
    } else if (peer?.state !== "left") {
      // A peer that has left, or a claim about ourselves, which we refute.
      const claim = { ...about, From: node.name };
      if (state === "suspect") swim.handleSuspect(claim, messages.encode("suspect", claim));
      else swim.handleDead(claim, messages.encode("dead", claim));
    }
  }

  readonly #tick = (): void => {
    this.noticePause();
    this.#lastAwakeAt = this.#context.clock.now();
    this.swim.peers.forgetGoneBefore(this.#lastAwakeAt - GOSSIP_TO_THE_DEAD_MS);
    if (!this.announced || this.swim.leaving) return;
    this.detector.probeNext();
    this.lifelines?.own.replenish();
  };

  /** Gossip rounds run only while something is queued, so an idle member does not wake five times a second. */
  #scheduleRound(): void {
    if (this.#roundIsDue) return;
    const { clock } = this.#context;
    this.#roundIsDue = true;
    clock.after(this.#nextRoundAt - clock.now(), () => {
      this.noticePause();
      this.#roundIsDue = false;
      this.#nextRoundAt = clock.now() + this.timings.gossipIntervalMs;
      const targets = this.swim.peers.pick(this.timings.gossipNodes);
      for (const { node } of targets) {
        if (!this.broadcasts.empty) this.messenger.send(node, ...this.broadcasts.fill());
      }
      if (!this.broadcasts.empty && targets.length > 0) this.#scheduleRound();
    });
  }
}
