export type Cancel = () => void;

/** Time as protocol logic sees it, so that a simulation can supply its own. */
export interface Clock {
  /** Monotonic milliseconds. Every deadline uses this. */
  now(): number;
  /** Unix milliseconds. Only for what outlives the process or is shown to people: it can jump. */
  wallNow(): number;
  after(ms: number, run: () => void): Cancel;
}

/** Node fires a longer timer at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => Number(process.hrtime.bigint()) / 1e6,
  wallNow: () => Date.now(),
  after(ms, run) {
    let timer: NodeJS.Timeout;
    const arm = (leftMs: number): void => {
      timer =
        leftMs > MAX_TIMER_MS
          ? setTimeout(arm, MAX_TIMER_MS, leftMs - MAX_TIMER_MS)
          : setTimeout(run, Math.max(0, Math.ceil(leftMs)));
    };
    arm(ms);
    return () => clearTimeout(timer);
  },
};

/** Calls `run` again and again, asking `delayMs` for each wait. `run` may cancel. */
export function repeat(clock: Clock, delayMs: () => number, run: () => void): Cancel {
  let cancel: Cancel;
  const tick = (): void => {
    cancel = clock.after(delayMs(), tick);
    run();
  };
  cancel = clock.after(delayMs(), tick);
  return () => cancel();
}
