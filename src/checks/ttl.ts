import type { CheckResult } from "../catalog/definitions.js";
import type { Cancel, Clock } from "../runtime/clock.js";

/** Turns critical unless it is told a result within every `ttlMs`. */
export class TtlCheck {
  readonly #clock: Clock;
  readonly #report: (result: CheckResult) => void;
  #deadline = 0;
  #lastOutput = "";
  #cancelTimer: Cancel | undefined;

  constructor(
    clock: Clock,
    readonly ttlMs: number,
    report: (result: CheckResult) => void,
  ) {
    this.#clock = clock;
    this.#report = report;
    this.#expireIn(ttlMs);
  }

  /** On the monotonic clock. */
  get deadline(): number {
    return this.#deadline;
  }

  /** `leftMs` is for a result restored from an earlier run. */
  update(result: CheckResult, leftMs = this.ttlMs): void {
    this.#lastOutput = result.output;
    this.#expireIn(leftMs);
    this.#report(result);
  }

  stop(): void {
    this.#cancelTimer?.();
    this.#cancelTimer = undefined;
  }

  /** A heartbeat only moves the deadline. The timer that is already set finds that out when it fires. */
  #expireIn(ms: number): void {
    const deadline = this.#clock.now() + ms;
    if (deadline < this.#deadline) this.stop();
    this.#deadline = deadline;
    this.#cancelTimer ??= this.#clock.after(ms, () => this.#onTimer());
  }

  #onTimer(): void {
    const leftMs = this.#deadline - this.#clock.now();
    if (leftMs > 0) {
      this.#cancelTimer = this.#clock.after(leftMs, () => this.#onTimer());
      return;
    }
    this.#cancelTimer = undefined;
    this.#report(expiredAfter(this.#lastOutput));
  }
}

export function expiredAfter(lastOutput: string): CheckResult {
  const last = lastOutput && ` (last output before timeout follows): ${lastOutput}`;
  return { status: "critical", output: `TTL expired${last}` };
}

/** Cuts at a byte count and says so, in Consul's words. */
export function capOutput(output: string, maxBytes: number): string {
  const total = Buffer.byteLength(output);
  if (total <= maxBytes) return output;
  const kept = Buffer.from(output.slice(0, maxBytes)).toString("utf8", 0, maxBytes);
  return `${kept} ... (captured ${maxBytes} of ${total} bytes)`;
}
