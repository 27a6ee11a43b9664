import type { Endpoint } from "../runtime/address.js";
import { repeat } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { randomInt } from "../runtime/random.js";
import { Topic } from "../runtime/topic.js";
import type { Messenger } from "./messenger.js";
import { readCoordinate, Vivaldi } from "./serf/coordinate.js";
import { KeyQueries } from "./serf/key-queries.js";
import { type ReapAfter, MemberTable } from "./serf/member-table.js";
import { Serf } from "./serf/serf.js";
import { Detector } from "./swim/detector.js";
import { retransmitLimit } from "./swim/formulas.js";
import { Broadcasts } from "./swim/broadcasts.js";
import { isLive } from "./swim/peer-table.js";
import { Pinger } from "./swim/pinger.js";
import { type MemberPolicy, REMEMBER_GONE_MS, Swim } from "./swim/swim.js";
import { UdpWatch } from "./swim/udp-watch.js";
import type { GossipTimings } from "./timings.js";
import { malformed } from "./wire/message-set.js";
import { type Message, messages, userMessage } from "./wire/messages.js";
import { type GossipNode, nodeFromWire, nodeToWire, sameAddress } from "./wire/node.js";
import {
  encodePoolState,
  inSlices,
  type NodeRecord,
  type PoolState,
  type StreamMessage,
} from "./wire/stream.js";

export interface PoolOptions {
  messenger: Messenger;
  self: GossipNode;
  timings: GossipTimings;
  policy: MemberPolicy;
  reapAfterMs: ReapAfter;
  coordinates: boolean;
  saveKeys(keys: string[]): Promise<void>;
  /** Throws to refuse a push/pull that a peer has begun. */
  vet(theirs: PoolState): void;
}

/** A pause this long may have got us declared dead, and has left old news in the socket's buffer. */
const STALL_MS = 3_000;
const REAP_INTERVAL_MS = 15_000;

/** One member of a gossip pool: SWIM and Serf, wired to a messenger and a clock. When to join is the caller's business. */
export class Pool {
  readonly messenger: Messenger;
  readonly timings: GossipTimings;
  readonly broadcasts: Broadcasts;
  readonly swim: Swim;
  readonly pinger: Pinger;
  readonly detector: Detector;
  readonly members: MemberTable;
  readonly serf: Serf;
  readonly vivaldi: Vivaldi;
  readonly sender: number;
  readonly udp = new UdpWatch();
  /** The process did not run for some seconds. */
  readonly stalled = new Topic();
  /** A peer's push/pull has drawn us into its pool. */
  readonly invited = new Topic();
  /** Whether we act under our name. Until then we answer no ping for it, and so keep no earlier run's record alive. */
  engaged = false;
  readonly #context: Context;
  readonly #options: PoolOptions;
  #lastAwakeAt: number;
  #nextRoundAt = 0;
  #roundIsDue = false;
  #hasMerged = false;

  /** Its timers run for as long as `context.clock` lets them. */
  constructor(context: Context, options: PoolOptions) {
    const { clock, counters, log, random } = context;
    const { messenger, timings } = options;
    this.#context = context;
    this.#options = options;
    this.messenger = messenger;
    this.sender = randomInt(random, 2 ** 32);
    this.timings = timings;
    const broadcasts = new Broadcasts(counters, messenger.packetRoomBytes, () =>
      retransmitLimit(timings, swim.size),
    );
    const swim: Swim = new Swim(context, options.self, broadcasts, options.policy);
    const members = new MemberTable(clock, options.reapAfterMs);
    const keyQueries = new KeyQueries(log, messenger.envelope.keyring, options.saveKeys);
    this.broadcasts = broadcasts;
    this.swim = swim;
    this.members = members;
    this.pinger = new Pinger(context, {
      messenger,
      self: () => swim.self,
      fill: (...parts) => broadcasts.fill(...parts),
    });
    this.detector = new Detector(context, timings, swim, this.pinger);
    this.serf = new Serf(context, { messenger, broadcasts, swim, members, keyQueries });
    this.vivaldi = new Vivaldi(random);

    broadcasts.queued.on(() => this.#scheduleRound());
    swim.refuted.on(() => this.broadcastAlive());
    swim.changed.on(({ peer }) => isLive(peer) || this.vivaldi.forget(peer.node.name));
    this.serf.forcedOut.on(() => this.broadcastAlive(this.serf.ownIntent("join")));
    this.detector.probed.on(({ peer, result }) => {
      this.udp.sawProbe(result, swim.self.port);
      const theirs = options.coordinates && result.direct && readCoordinate(result.direct.payload);
      if (theirs) this.vivaldi.observe(peer.node.name, theirs, result.direct!.rttMs / 1000);
    });

    this.#lastAwakeAt = clock.now();
    repeat(clock, () => timings.probeIntervalMs, this.#tick);
    repeat(clock, () => REAP_INTERVAL_MS, members.reap.bind(members));
    messenger.listen({
      packet: (contents, from) => this.#handlePacket(contents, from),
      stream: (message) => this.#handleStream(message),
    });
  }

  /** Spreads our alive message, and `intent` if given. The servers get both directly, so they need not wait for gossip. */
  broadcastAlive(intent?: Buffer, alsoTo: readonly Endpoint[] = []): void {
    if (!this.engaged || this.swim.leaving) return;
    const parts = [this.swim.aliveMessage(), ...(intent ? [userMessage(intent)] : [])];
    parts.forEach((part, at) => this.broadcasts.add("own", part, String(at)));
    for (const to of [...alsoTo, ...[...this.swim.servers].map(({ node }) => node)])
      this.messenger.send(to, ...parts);
  }

  /** Stops acting under our name. */
  disengage(): void {
    this.engaged = false;
    this.broadcasts.clear();
    this.swim.markStale();
  }

  /** Our side of a push/pull. Without `others` it tells of nobody but us. */
  state(join: boolean, others: boolean): PoolState {
    const records = others ? this.swim.records() : [this.swim.ownRecord()];
    return { join, records, serf: this.serf.state(others), sender: this.sender };
  }

  async merge({ records, serf }: PoolState): Promise<void> {
    // A newcomer has nobody to tell: the pool knows its own members.
    const spread = this.#hasMerged;
    this.#hasMerged = true;
    const { epoch } = this.swim;
    if (serf) this.serf.mergeClocks(serf, !spread);
    await inSlices(records.length, this.messenger.pause, (index) => {
      if (this.engaged && this.swim.epoch === epoch) this.#mergeRecord(records[index]!, spread);
    });
    if (serf && this.engaged) this.serf.mergeState(serf);
  }

  #mergeRecord({ node, incarnation, state }: NodeRecord, spread: boolean): void {
    const { swim } = this;
    const about = { Node: node.name, Incarnation: incarnation };
    if (state === "alive") {
      const message = (): Buffer | undefined =>
        spread ? messages.encode("alive", { ...about, ...nodeToWire(node) }) : undefined;
      swim.handleAlive(node, incarnation, message);
    }
    const peer = swim.peers.get(node.name);
    const ours = node.name === swim.self.name ? swim.self : peer?.node;
    if (!ours || !sameAddress(ours, node)) return;
    if (state === "alive") {
      if (peer?.state === "alive" && incarnation >= peer.incarnation) peer.epoch = swim.epoch;
    } else if (peer && state !== "left") {
      this.detector.verifySuspicion(peer, incarnation);
    } else if (peer?.state !== "left") {
      const claim = { ...about, From: node.name };
      if (state === "suspect") swim.handleSuspect(claim, messages.encode("suspect", claim));
      else swim.handleDead(claim, messages.encode("dead", claim));
    }
  }

  readonly #tick = (): void => {
    this.noticePause();
    this.#lastAwakeAt = this.#context.clock.now();
    this.swim.peers.forgetGoneBefore(this.#lastAwakeAt - REMEMBER_GONE_MS);
    if (this.engaged && !this.swim.leaving) this.detector.probeNext();
  };

  /** After a pause, packets may be read before any timer fires, so each entry point looks for itself. */
  noticePause(): void {
    const now = this.#context.clock.now();
    const stallMs = now - this.#lastAwakeAt - this.timings.probeIntervalMs;
    if (stallMs < STALL_MS) return;
    this.#lastAwakeAt = now;
    if (!this.engaged) return;
    this.#context.counters.add("gossip_stalls");
    this.#context.log.warn(
      { stallMs: Math.round(stallMs) },
      "the process was paused; checking our membership",
    );
    this.swim.markStale();
    this.stalled.emit();
  }

  /** Only while there is something to say, so an idle member does not wake five times a second. */
  #scheduleRound(): void {
    if (this.#roundIsDue) return;
    const { clock } = this.#context;
    this.#roundIsDue = true;
    clock.after(this.#nextRoundAt - clock.now(), () => {
      this.noticePause();
      this.#roundIsDue = false;
      this.#nextRoundAt = clock.now() + this.timings.gossipIntervalMs;
      const targets = this.swim.peers.pick(this.timings.gossipNodes);
      for (const { node } of targets)
        if (!this.broadcasts.empty) this.messenger.send(node, ...this.broadcasts.fill());
      if (!this.broadcasts.empty && targets.length > 0) this.#scheduleRound();
    });
  }

  #handlePacket(contents: Message[], from: Endpoint): void {
    this.noticePause();
    this.udp.sawPacket();
    for (const message of contents) {
      try {
        this.#handleMessage(message, from);
      } catch (error) {
        this.messenger.drop(error);
      }
    }
  }

  #handleMessage(message: Message, from: Endpoint): void {
    const { swim, pinger } = this;
    if (message.kind === "ack") return pinger.handleAck(message.body);
    if (message.kind === "nack") return pinger.handleNack(message.body);
    if (!this.engaged) return;
    if (message.kind === "user") return this.serf.handle(message.payload);
    const { kind, body, raw } = message;
    switch (kind) {
      case "ping":
        if (!this.#isUs(body.Node)) return;
        return pinger.answerPing(
          body,
          from,
          this.#options.coordinates ? this.vivaldi.ackPayload() : undefined,
        );
      case "indirectPing":
        return pinger.relay(body, from, this.timings.probeTimeoutMs);
      case "alive":
        return swim.handleAlive(nodeFromWire(body.Node, body), body.Incarnation, () => raw);
      case "suspect":
        return swim.handleSuspect(body, raw);
      case "dead":
        return swim.handleDead(body, raw);
      case "error":
        throw malformed("an error message does not belong in a datagram");
    }
  }

  async #handleStream(message: StreamMessage): Promise<Buffer | undefined> {
    this.noticePause();
    if (message.kind === "pushPull") return this.#answerPushPull(message.state);
    if (message.kind !== "ping" && message.kind !== "user")
      throw malformed(`unexpected ${message.kind} over TCP`);
    if (!this.engaged) return undefined;
    if (message.kind === "user") return void this.serf.handle(message.payload);
    return this.#isUs(message.body.Node) ? messages.encode("ack", { SeqNo: message.body.SeqNo }) : undefined;
  }

  async #answerPushPull(theirs: PoolState): Promise<Buffer> {
    // What arrives just after a pause may have waited in the kernel for all of it.
    const mayBeStale = this.engaged && this.swim.stale && !theirs.join;
    if (theirs.records.length > 0 && !mayBeStale) {
      this.#options.vet(theirs);
      const invited = !this.engaged;
      this.engaged = true;
      // Unlike Go, before we answer: a joiner then sees from our reply that it is in.
      await this.merge(theirs);
      if (invited) this.invited.emit();
    }
    this.#context.counters.add("gossip_push_pulls_answered");
    // Without UDP our view lags. Only a newcomer is better off with it than without.
    const others = !this.udp.problem || theirs.join;
    return encodePoolState(this.state(theirs.join, others), this.messenger.pause);
  }

  #isUs(name: string): boolean {
    return name === "" || name === this.swim.self.name;
  }
}
