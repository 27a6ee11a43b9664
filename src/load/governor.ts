import { Latency } from "./latency.js";

/** The run ends when this many of the last few seconds were late. One is let pass, as any machine can hiccup. */
const MAX_LATE_SECONDS = 3;
const SECONDS_REMEMBERED = 10;
/** A join goes on costing every node for a second or so, so joins must slow down well short of the limit. */
const HEADROOM = { shareOfMaxLag: 0.2, calmTicks: 25 };

/**
 * Watches our own event loop. All the nodes share it, so when it runs late they all answer pings late, and the
 * pool's real members pay for that with failed probes and with suspicions to gossip.
 */
export class Governor {
  readonly lag = new Latency();
  lateSeconds = 0;
  readonly #maxLagMs: number;
  /** Whether each second was late, the current one last. */
  readonly #recent = [false];
  #calmTicks = Infinity;

  constructor(maxLagMs: number) {
    this.#maxLagMs = maxLagMs;
  }

  /** While this holds, no load is added, and nothing is blamed on the servers. */
  get strained(): boolean {
    return this.#recent.slice(-2).includes(true);
  }

  get hasHeadroom(): boolean {
    return this.#calmTicks >= HEADROOM.calmTicks;
  }

  get saturated(): boolean {
    return this.#recent.filter(Boolean).length >= MAX_LATE_SECONDS;
  }

  sawLag(ms: number): void {
    this.lag.record(ms);
    this.#calmTicks = ms > this.#maxLagMs * HEADROOM.shareOfMaxLag ? 0 : this.#calmTicks + 1;
    if (ms <= this.#maxLagMs || this.#recent.at(-1)) return;
    this.#recent[this.#recent.length - 1] = true;
    this.lateSeconds++;
  }

  nextSecond(): void {
    this.#recent.push(false);
    if (this.#recent.length > SECONDS_REMEMBERED) this.#recent.shift();
  }
}

/** Spaces events evenly in time. What is not taken when it falls due is never made up for. */
export class Pacer {
  /** All that have fallen due so far. */
  asked = 0;

  constructor(
    private readonly perSecond: number,
    private readonly startedAt: number,
  ) {}

  due(now: number): number {
    const before = this.asked;
    this.asked = Math.floor(((now - this.startedAt) * this.perSecond) / 1000);
    return this.asked - before;
  }
}
