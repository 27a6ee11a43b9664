import type { Cancel, Clock } from "../runtime/clock.js";

export const TICK_MS = 1_000;
/** The pace while only blocking queries wait, or nothing does. */
const RESTING_TICK_MS = 10_000;

export interface Watched {
  /** Whether a prompt answer is due. */
  busy(): boolean;
  /** How many silent ticks to bear. */
  patience(): number;
  ping(): void;
  giveUp(): void;
}

/**
 * Tells a dead connection from a slow call: a server that is holding a call still answers pings. It counts ticks,
 * not time, so a pause of our own process is one tick however long it lasts, and is not blamed on the server.
 */
export class Watchdog {
  readonly #clock: Clock;
  readonly #watched: Watched;
  #cancel: Cancel | undefined;
  #resting = true;
  #heard = false;
  #silentTicks = 0;

  constructor(clock: Clock, watched: Watched) {
    this.#clock = clock;
    this.#watched = watched;
  }

  heard(): void {
    this.#heard = true;
  }

  /** We are about to send something. Costs no timer while calls keep coming. */
  wake(): void {
    if (!this.#resting) return;
    this.#heard = false;
    this.#arm(false);
  }

  stop(): void {
    this.#cancel?.();
  }

  #arm(resting: boolean): void {
    this.stop();
    this.#resting = resting;
    this.#cancel = this.#clock.after(resting ? RESTING_TICK_MS : TICK_MS, () => this.#tick());
  }

  #tick(): void {
    const watched = this.#watched;
    this.#silentTicks = this.#heard ? 0 : this.#silentTicks + 1;
    this.#heard = false;
    if (this.#silentTicks >= watched.patience()) return watched.giveUp();
    const resting = this.#silentTicks === 0 && !watched.busy();
    this.#arm(resting);
    if (this.#silentTicks === 1) watched.ping();
  }
}
