import type { Governor } from "./governor.js";

/** What the rate is multiplied by in each second, with headroom and without. */
const FACTOR = { calm: 1.1, busy: 0.25 };
/** Every node handles each join or leave. This many such handlings a second are too few to be the cause of any lag. */
const HARMLESS_HANDLINGS = 400;

/**
 * Paces the joins that build a fleet and the leaves that end it. Their cost shows only a second later, so the rate
 * falls quickly and rises slowly: a return to the full rate at the first calm would make the loop late again.
 */
export class Throttle {
  readonly #governor: Pick<Governor, "hasHeadroom">;
  #perSecond: number;
  #owed = 0;
  #askedAt = 0;

  constructor(governor: Pick<Governor, "hasHeadroom">, perSecond: number) {
    this.#governor = governor;
    this.#perSecond = perSecond;
  }

  /** Keeps the rate that was last found to be safe. */
  begin(now: number): void {
    this.#askedAt = now;
    this.#owed = 0;
  }

  /** How many have fallen due since the last call. Those that are not taken are never made up for. */
  due(now: number, fleetSize: number, mostPerSecond = Infinity): number {
    const seconds = (now - this.#askedAt) / 1000;
    this.#askedAt = now;
    const wanted = this.#perSecond * (this.#governor.hasHeadroom ? FACTOR.calm : FACTOR.busy) ** seconds;
    const least = Math.max(1, HARMLESS_HANDLINGS / Math.max(1, fleetSize));
    this.#perSecond = Math.min(mostPerSecond, Math.max(least, wanted));
    this.#owed += this.#perSecond * seconds;
    const due = Math.floor(this.#owed);
    this.#owed -= due;
    return due;
  }
}
