import type { CheckResult, NamedCheck } from "../catalog/definitions.js";
import { isWorse } from "../catalog/health.js";
import type { Clock } from "../runtime/clock.js";
import type { CacheFile } from "../store/cache-file.js";

/** Where a check stands, for the next run of the agent to go on from. */
export interface LastResult extends CheckResult {
  /** When a TTL runs out, on the monotonic clock, which the threads of a process share. */
  deadline?: number;
}

interface Stored extends CheckResult {
  /** Unix milliseconds. 0 for a check that has no TTL. */
  expires: number;
}

/** For a check that ran before, and whose result is not known. */
export const UNKNOWN_RESULT: LastResult = { status: "critical", output: "" };

/** The results of checks in the data directory, which keep a restart from improving a status. */
export class StoredResults {
  readonly #clock: Clock;
  readonly #file: CacheFile;
  /** The earlier run's. Each serves once, so a check that is removed and registered again starts afresh. */
  readonly #earlier: Map<string, Stored>;

  constructor(clock: Clock, file: CacheFile) {
    this.#clock = clock;
    this.#file = file;
    this.#earlier = new Map(file.entries as Map<string, Stored>);
  }

  take({ id, probe, status: initial = "critical" }: NamedCheck): LastResult | undefined {
    const stored = this.#earlier.get(id);
    this.#earlier.delete(id);
    if (!stored) return undefined;
    if (!this.#file.wasCurrent) return UNKNOWN_RESULT;
    const { status, output, expires } = stored;
    if (probe.kind !== "ttl") return isWorse(initial, status) ? undefined : { status, output };
    return { status, output, deadline: this.#clock.now() + expires - this.#clock.wallNow() };
  }

  /** Undefined if there is nothing to store: a check that we run and that starts critical needs no memory. */
  put(
    { id, probe, status: initial }: NamedCheck,
    { status, output, deadline }: LastResult,
  ): Promise<void> | undefined {
    if (probe.kind !== "ttl" && (initial ?? "critical") === "critical") return this.delete(id);
    const expires =
      deadline === undefined ? 0 : Math.round(this.#clock.wallNow() + deadline - this.#clock.now());
    return this.#file.set(id, { status, output, expires } satisfies Stored);
  }

  delete(id: string): Promise<void> | undefined {
    return this.#file.entries.has(id) ? this.#file.set(id, null) : undefined;
  }

  /** Drops the results that no check has taken, unless they are current and a reload may still bring their check. */
  prune(): void {
    for (const [id, { expires }] of this.#earlier) {
      if (!this.#file.wasCurrent || !(expires > this.#clock.wallNow())) void this.delete(id);
    }
  }
}
