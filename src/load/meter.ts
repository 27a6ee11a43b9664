import type { Context } from "../runtime/context.js";
import type { Governor } from "./governor.js";
import type { Ledger } from "./ledger.js";
import type { SamplePart } from "./parts.js";
import { type Rates, round } from "./report.js";

/** The running totals at one moment. Rates are the difference between two. */
export interface Reading {
  at: number;
  nodeMs: number;
  cpuMs: number;
  writes: number;
  heartbeats: number;
  bytesSent: number;
  bytesReceived: number;
}

/** Turns the counters that all the nodes share into rates, and keeps the run's timeline. */
export class Meter {
  readonly timeline: SamplePart[] = [];
  readonly first: Reading;
  readonly #context: Context;
  readonly #ledger: Ledger;
  readonly #governor: Governor;
  #lastSampled: Reading;
  #nodeMs = 0;

  constructor(context: Context, ledger: Ledger, governor: Governor) {
    this.#context = context;
    this.#ledger = ledger;
    this.#governor = governor;
    this.first = this.#lastSampled = this.read();
  }

  get elapsedMs(): number {
    return this.#context.clock.now() - this.first.at;
  }

  /** `nodes` have been running for the last `ms`. */
  accrue(nodes: number, ms: number): void {
    this.#nodeMs += nodes * ms;
  }

  read(): Reading {
    const { clock, counters } = this.#context;
    const { user, system } = process.cpuUsage();
    return {
      at: clock.now(),
      nodeMs: this.#nodeMs,
      cpuMs: (user + system) / 1000,
      writes: counters.get("catalog_writes"),
      heartbeats: counters.get("check_heartbeats"),
      bytesSent: counters.get("gossip_bytes_sent"),
      bytesReceived: counters.get("gossip_bytes_received"),
    };
  }

  ratesSince(from: Reading): Rates {
    const to = this.read();
    const per = (total: keyof Reading, time: "at" | "nodeMs", unit = 1000): number =>
      to[time] > from[time] ? round(((to[total] - from[total]) * unit) / (to[time] - from[time])) : 0;
    return {
      catalogWritesPerSecond: per("writes", "at"),
      heartbeatsPerSecond: per("heartbeats", "at"),
      gossipBytesSentPerNodePerSecond: per("bytesSent", "nodeMs"),
      gossipBytesReceivedPerNodePerSecond: per("bytesReceived", "nodeMs"),
      cpuPercent: per("cpuMs", "at", 100),
    };
  }

  /** Adds to the timeline what has happened since the last call. */
  sample(now: Pick<SamplePart, "phase" | "nodes" | "faults" | "leaderChanges" | "servers">): void {
    const { flipToWatcher, joinToPassing, leaveToGone } = this.#ledger;
    this.timeline.push({
      seconds: Math.round(this.elapsedMs / 100) / 10,
      ...now,
      rates: this.ratesSince(this.#lastSampled),
      flips: flipToWatcher.take("sample"),
      joins: joinToPassing.take("sample"),
      leaves: leaveToGone.take("sample"),
      lag: this.#governor.lag.take("sample"),
    });
    this.#lastSampled = this.read();
  }
}
