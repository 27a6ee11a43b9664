import type { Cancel, Clock } from "../../runtime/clock.js";

/** However many queries fail, and however often, they add no more than one round in this time. */
const MIN_GAP_MS = 1_000;

export interface RoundsOptions {
  delayMs(): number;
  /** Must not reject. */
  run(): Promise<void>;
  /** Called when the rounds stop for lack of users. The next `use` starts them again. */
  stopped?(): void;
}

/** A check that is repeated for as long as someone uses it, and never overlaps itself. */
export class Rounds {
  /** Set until the first round has ended. */
  first: Promise<void> | undefined;
  readonly #clock: Clock;
  readonly #options: RoundsOptions;
  #users = 0;
  #isOn = false;
  #askedEarlyAt = -Infinity;
  #running: Promise<void> | undefined;
  #cancelTimer: Cancel | undefined;

  constructor(clock: Clock, options: RoundsOptions) {
    this.#clock = clock;
    this.#options = options;
  }

  get isStopped(): boolean {
    return !this.#isOn;
  }

  get users(): number {
    return this.#users;
  }

  /** The rounds outlast their last user by one wait, so that a caller who polls does not start them afresh. */
  use(): Cancel {
    this.#users++;
    if (!this.#isOn) {
      this.#isOn = true;
      this.first = this.now().then(() => (this.first = undefined));
    }
    return () => void this.#users--;
  }

  /** Runs a round early, or joins the one that is running. */
  now(): Promise<void> {
    if (!this.#isOn) return Promise.resolve();
    this.#cancelTimer?.();
    return (this.#running ??= this.#options.run().then(() => this.#rest()));
  }

  /** Like `now`, for callers who may be many. */
  soon(): Promise<void> | undefined {
    if (this.#clock.now() - this.#askedEarlyAt < MIN_GAP_MS) return this.#running;
    this.#askedEarlyAt = this.#clock.now();
    return this.now();
  }

  stop(): void {
    this.#isOn = false;
    this.#cancelTimer?.();
    this.#options.stopped?.();
  }

  #rest(): void {
    this.#running = undefined;
    if (!this.#isOn) return;
    this.#cancelTimer = this.#clock.after(this.#options.delayMs(), () => {
      if (this.#users > 0) void this.now();
      else this.stop();
    });
  }
}
