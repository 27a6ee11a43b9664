import { type Context, createContext } from "../runtime/context.js";
import { Counters } from "../runtime/counters.js";
import { ErrorTally } from "./error-tally.js";
import { Governor } from "./governor.js";
import { Ledger } from "./ledger.js";
import { Throttle } from "./throttle.js";
import { Meter } from "./meter.js";
import type { Observer } from "./observer.js";
import { type OutcomePart, sumOf } from "./parts.js";
import type { Plan } from "./plan.js";
import type { Faults } from "./report.js";
import { highestOf } from "./server-stats.js";

/** What the run itself knows of a step, beyond what is counted here. */
export type Held = Pick<
  OutcomePart,
  "heldMs" | "flips" | "replacements" | "deployed" | "rates" | "serverFigures"
>;

type Counts = Faults & Pick<OutcomePart, "lateSeconds" | "leaderChanges">;

/** Everything that one generator counts, cut into steps. */
export class Books {
  readonly errors: ErrorTally;
  /** Shared by all the nodes, so that their counters add up. */
  readonly context: Context;
  readonly ledger: Ledger;
  readonly governor: Governor;
  readonly throttle: Throttle;
  readonly steps: OutcomePart[] = [];
  meter: Meter;
  observer: Observer | undefined;
  #atLastStep: Counts;

  constructor({ deadlineMs, maxLagMs, joinsPerSecond, generators }: Plan) {
    const counters = new Counters();
    this.errors = new ErrorTally(counters);
    this.context = createContext({ counters, log: this.errors });
    this.ledger = new Ledger(this.context.clock, deadlineMs);
    this.governor = new Governor(maxLagMs);
    this.throttle = new Throttle(this.governor, joinsPerSecond / generators);
    this.meter = new Meter(this.context, this.ledger, this.governor);
    this.#atLastStep = this.counts();
  }

  /** From when all generators are there, so that their timelines line up. */
  restartClock(): void {
    this.meter = new Meter(this.context, this.ledger, this.governor);
  }

  counts(): Counts {
    const { falseFailures, ghosts, lostUpdates } = this.ledger;
    const { otherFailures = 0, leaderChanges = 0 } = this.observer ?? {};
    const { lateSeconds } = this.governor;
    return {
      falseFailures,
      otherFailures,
      ghosts: ghosts.size,
      lostUpdates,
      errors: this.errors.total,
      lateSeconds,
      leaderChanges,
    };
  }

  countsInStep(): Counts {
    const counts = this.counts();
    for (const key of Object.keys(counts) as (keyof Counts)[]) counts[key] -= this.#atLastStep[key];
    return counts;
  }

  closeStep(held: Held, stoppedBecause: string | null): OutcomePart {
    const step = { ...held, ...this.countsInStep(), latencies: this.#take("step"), stoppedBecause };
    this.#atLastStep = this.counts();
    this.steps.push(step);
    return step;
  }

  closeRun(stoppedBecause: string | null): OutcomePart {
    const { steps, meter } = this;
    const attempts = (key: "flips" | "replacements"): Held["flips"] => ({
      asked: sumOf(steps, (step) => step[key].asked),
      made: sumOf(steps, (step) => step[key].made),
    });
    return {
      heldMs: sumOf(steps, (step) => step.heldMs),
      flips: attempts("flips"),
      replacements: attempts("replacements"),
      deployed: sumOf(steps, (step) => step.deployed),
      rates: steps.at(-1)?.rates ?? meter.ratesSince(meter.first),
      serverFigures: highestOf(steps.map((step) => step.serverFigures)),
      ...this.counts(),
      latencies: this.#take("run"),
      stoppedBecause,
    };
  }

  #take(window: "step" | "run"): OutcomePart["latencies"] {
    const { ledger } = this;
    return {
      joinToPassing: ledger.joinToPassing.take(window),
      flipToWatcher: ledger.flipToWatcher.take(window),
      leaveToGone: ledger.leaveToGone.take(window),
      crashToFailed: ledger.crashToFailed.take(window),
      eventLoopLag: this.governor.lag.take(window),
    };
  }
}
