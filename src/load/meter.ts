import type { Context } from "../runtime/context.js";
import type { Governor } from "./governor.js";
import type { Ledger } from "./ledger.js";
import type { Phase, Rates, Sample } from "./report.js";

const round = (value: number): number => Number(value.toPrecision(3));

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
  readonly timeline: Sample[] = [];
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
  sample(phase: Phase, nodes: number, faults: number): void {
    const flips = this.#ledger.flipToWatcher.takeRecent();
    this.timeline.push({
      seconds: Math.round(this.elapsedMs / 100) / 10,
      phase,
      nodes,
      faults,
      ...this.ratesSince(this.#lastSampled),
      flipP50Ms: flips.p50,
      flipMaxMs: flips.max,
      joinMaxMs: this.#ledger.joinToPassing.takeRecent().max,
      leaveMaxMs: this.#ledger.leaveToGone.takeRecent().max,
      lagMaxMs: this.#governor.lag.takeRecent().max,
    });
    this.#lastSampled = this.read();
  }
}
