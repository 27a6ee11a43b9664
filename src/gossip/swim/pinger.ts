import { type Endpoint, ipFromBytes } from "../../runtime/address.js";
import type { Cancel } from "../../runtime/clock.js";
import type { Context } from "../../runtime/context.js";
import { hasCode } from "../../runtime/errors.js";
import { merge } from "../../runtime/merge.js";
import { randomInt } from "../../runtime/random.js";
import { MAX_RELAYED_PINGS } from "../limits.js";
import type { Messenger } from "../messenger.js";
import { ConnectionRefusedError } from "../transport.js";
import { type Body, messages } from "../wire/messages.js";
import { addressBytes, type GossipNode } from "../wire/node.js";

export interface PingerOptions {
  messenger: Messenger;
  /** Where answers should go. */
  self(): GossipNode;
  /** Piggybacks queued broadcasts on a packet. */
  fill(...parts: Buffer[]): Buffer[];
}

export interface ProbePlan {
  /** The wait for a direct ack, and then for all other ways together. */
  directMs: number;
  fallbackMs: number;
  helpers(): GossipNode[];
  piggyback?: Buffer;
}

export interface ProbeResult {
  /** How the target answered, if it did. `tcp` means that no UDP got through. */
  via?: "udp" | "helper" | "tcp";
  /** From an ack to the first ping, which alone gives a true round-trip time. */
  direct?: { rttMs: number; payload: Buffer };
  asked: GossipNode[];
  /** Helpers that reported that they could not reach the target either. */
  nacked: Set<GossipNode>;
  /** Something accepted our connection and kept silent, as a paused process does. */
  listening: boolean;
  /** A timer of ours fired late, so an answer may be waiting unread. */
  late: boolean;
}

interface Awaited {
  ack(payload: Buffer): void;
  nack?(): void;
}

const LATE_MS = 100;

/** Sends pings and matches their answers. It draws no conclusions, and works without being a member. */
export class Pinger {
  readonly #context: Context;
  readonly #options: PingerOptions;
  readonly #awaited = new Map<number, Awaited>();
  #seq: number;
  #relaying = 0;

  constructor(context: Context, options: PingerOptions) {
    this.#context = context;
    this.#options = options;
    // Not from 0, so that an ack meant for an earlier run at this address matches nothing.
    this.#seq = randomInt(context.random, 0x8000);
  }

  /** One UDP ping, with `piggyback` ahead of it. An ack shows that those arrived too. */
  ping(target: GossipNode, timeoutMs: number, ...piggyback: Buffer[]): Promise<"acked" | "silent" | "late"> {
    return new Promise((resolve) => {
      const seq = this.#await({ ack: () => finish("acked") });
      const cancel = this.#timer(timeoutMs, (late) => finish(late ? "late" : "silent"));
      const finish = (outcome: "acked" | "silent" | "late"): void => {
        cancel();
        this.#awaited.delete(seq);
        resolve(outcome);
      };
      this.#options.messenger.send(target, ...piggyback, this.#pingFor(seq, target.name));
    });
  }

  /** `silent`: something accepted the connection and did not answer. `refused`: nothing listens. */
  async pingOverTcp(
    target: GossipNode,
    timeoutMs: number,
  ): Promise<"acked" | "silent" | "refused" | "failed"> {
    const seq = this.#nextSeq();
    try {
      const reply = await this.#options.messenger.request(target, this.#pingFor(seq, target.name), timeoutMs);
      return reply?.kind === "ack" && reply.body.SeqNo === seq ? "acked" : "failed";
    } catch (error) {
      if (error instanceof ConnectionRefusedError) return "refused";
      return hasCode(error, "TIMEOUT") ? "silent" : "failed";
    }
  }

  /** Pings directly, and failing that through helpers and over TCP at once. */
  probe(target: GossipNode, plan: ProbePlan): Promise<ProbeResult> {
    const { clock } = this.#context;
    const result: ProbeResult = { asked: [], nacked: new Set(), listening: false, late: false };
    const seqs: number[] = [];
    const piggyback = plan.piggyback ? [plan.piggyback] : [];

    return new Promise((resolve) => {
      const finish = (via = result.via): void => {
        cancelTimer();
        for (const seq of seqs) this.#awaited.delete(seq);
        resolve(merge(result, { via }));
      };
      const expect = (awaited: Awaited): number => {
        seqs.push(this.#await(awaited));
        return seqs.at(-1)!;
      };
      const fallBack = (late: boolean): void => {
        result.late = late;
        // A little shorter than the wait below, so that its outcome is known by then.
        void this.pingOverTcp(target, plan.fallbackMs * 0.9).then((outcome) => {
          if (outcome === "acked") result.via = "tcp";
          result.listening = outcome === "silent";
        });
        cancelTimer = this.#timer(plan.fallbackMs, (lateAgain) => {
          result.late ||= lateAgain;
          finish();
        });
        this.#send(target, this.#pingFor(expect({ ack: () => finish("udp") }), target.name), ...piggyback);
        result.asked = plan.helpers();
        for (const helper of result.asked) {
          const SeqNo = expect({ ack: () => finish("helper"), nack: () => result.nacked.add(helper) });
          const request = { SeqNo, Target: addressBytes(target), Port: target.port, Node: target.name };
          this.#send(helper, messages.encode("indirectPing", { ...request, Nack: true, ...this.#source() }));
        }
      };

      let cancelTimer = this.#timer(plan.directMs, fallBack);
      const sentAt = clock.now();
      const ack = (payload: Buffer): void => {
        result.direct = { rttMs: clock.now() - sentAt, payload };
        finish("udp");
      };
      this.#send(target, this.#pingFor(expect({ ack }), target.name), ...piggyback);
    });
  }

  /** Late and repeated answers are normal on UDP, so one that nothing waits for is ignored. */
  handleAck({ SeqNo, Payload }: Body<"ack">): void {
    this.#awaited.get(SeqNo)?.ack(Payload);
  }

  handleNack({ SeqNo }: Body<"nack">): void {
    this.#awaited.get(SeqNo)?.nack?.();
  }

  answerPing(ping: Body<"ping">, from: Endpoint, payload: Buffer | undefined): void {
    this.#send(replyAddress(ping, from), messages.encode("ack", { SeqNo: ping.SeqNo, Payload: payload }));
  }

  /** Pings a member for someone who cannot reach it. */
  relay(request: Body<"indirectPing">, from: Endpoint, timeoutMs: number): void {
    const { counters } = this.#context;
    if (this.#relaying >= MAX_RELAYED_PINGS) return counters.add("gossip_relays_refused");
    const requester = replyAddress(request, from);
    const target = { host: ipFromBytes(request.Target), port: request.Port };
    const finish = (answer: "ack" | "nack" | undefined): void => {
      cancel();
      this.#awaited.delete(seq);
      this.#relaying--;
      if (answer) this.#send(requester, messages.encode(answer, { SeqNo: request.SeqNo }));
    };
    const seq = this.#await({ ack: () => finish("ack") });
    // A nack counts against the target. If our timer was late, its ack may be waiting unread, so we send none.
    const cancel = this.#timer(timeoutMs, (late) => finish(request.Nack && !late ? "nack" : undefined));
    this.#relaying++;
    counters.add("gossip_pings_relayed");
    this.#send(target, this.#pingFor(seq, request.Node));
  }

  #timer(ms: number, run: (late: boolean) => void): Cancel {
    const { clock } = this.#context;
    const dueAt = clock.now() + ms;
    return clock.after(ms, () => run(clock.now() - dueAt > LATE_MS));
  }

  #nextSeq(): number {
    this.#seq = (this.#seq + 1) >>> 0;
    return this.#seq;
  }

  #await(awaited: Awaited): number {
    const seq = this.#nextSeq();
    this.#awaited.set(seq, awaited);
    return seq;
  }

  #pingFor(SeqNo: number, Node: string): Buffer {
    return messages.encode("ping", { SeqNo, Node, ...this.#source() });
  }

  #source(): Pick<Body<"ping">, "SourceAddr" | "SourcePort" | "SourceNode"> {
    const self = this.#options.self();
    return { SourceAddr: addressBytes(self), SourcePort: self.port, SourceNode: self.name };
  }

  #send(to: Endpoint, ...parts: Buffer[]): void {
    this.#options.messenger.send(to, ...this.#options.fill(...parts));
  }
}

/** Behind a port mapping, the address that a member advertises is not the one that its packets come from. */
function replyAddress({ SourceAddr, SourcePort }: Body<"ping">, from: Endpoint): Endpoint {
  return SourceAddr.length > 0 && SourcePort > 0 ? { host: ipFromBytes(SourceAddr), port: SourcePort } : from;
}
