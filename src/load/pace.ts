import { sleep } from "../runtime/wait.js";
import type { Books } from "./books.js";
import type { Crew } from "./crew.js";
import type { Fleet } from "./fleet.js";
import { mergeSamples } from "./parts.js";
import { type Plan, stepsOf } from "./plan.js";
import type { Phase, Progress } from "./report.js";
import type { ServerStats } from "./server-stats.js";

const TICK_MS = 10;
const AUDIT_EVERY_SECONDS = 5;
/** About how many samples a timeline holds, however long the run. */
const TIMELINE_SAMPLES = 600;
/** The run ends when false failures number this share of the nodes, or this many if that is more. */
const MAX_FALSE_FAILURES = { share: 0.1, atLeast: 5 };
/** A search does not sit out a step in which flips take this many times its objective. */
const HOPELESS_FLIP_FACTOR = 5;
/** The topic under which a generator tells the others to stop. */
const STOP = "stop";

export interface RunHooks {
  /** Ends the run early. It still cleans up and reports. */
  signal: AbortSignal;
  /** Called every second, and with each new phase. */
  onProgress(progress: Progress): void;
}

/** The run's own loop: it ticks through each phase, keeps the timeline, and stops the load before it does harm. */
export class Pace {
  crew: Crew | undefined;
  fleet: Fleet | undefined;
  wantedNodes = 0;
  stoppedBecause: string | null = null;
  readonly #plan: Plan;
  readonly #books: Books;
  readonly #servers: ServerStats;
  readonly #hooks: RunHooks;
  readonly #secondsPerSample: number;
  #phase: Phase = "joining";
  #seconds = 0;
  #nextSecondAt = 1_000;
  #hasToldCrew = false;

  constructor(plan: Plan, books: Books, servers: ServerStats, hooks: RunHooks) {
    this.#plan = plan;
    this.#books = books;
    this.#servers = servers;
    this.#hooks = hooks;
    const steps = stepsOf(plan);
    const seconds = (steps.length * plan.durationMs) / 1000 + steps.at(-1)!.nodes / plan.joinsPerSecond;
    // Most searches end long before their last step.
    this.#secondsPerSample = Math.max(1, Math.round(seconds / TIMELINE_SAMPLES / (plan.search ? 2 : 1)));
  }

  get ending(): boolean {
    const { crew } = this;
    const isOurs = this.#hooks.signal.aborted || this.stoppedBecause !== null;
    if (isOurs && crew && !this.#hasToldCrew) crew.post(STOP, (this.#hasToldCrew = true));
    return (
      isOurs ||
      (!!crew &&
        (!!crew.failure || crew.posted(STOP).length > 0 || crew.members.some((member) => member?.died)))
    );
  }

  restartClock(): void {
    this.#books.restartClock();
    this.#seconds = 0;
    this.#nextSecondAt = 1_000;
  }

  /** Calls `isOver` on each tick until it is true. Only leaving goes on once the run is ending. */
  async during(phase: Phase, isOver: (now: number) => boolean): Promise<void> {
    const { context, governor } = this.#books;
    const { clock } = context;
    const goesOn = (): boolean => !this.ending || phase === "leaving";
    if (goesOn() && phase !== this.#phase) {
      this.#phase = phase;
      this.#showProgress();
    }
    for (let now = clock.now(); goesOn() && !isOver(now);) {
      // The lag includes the tick's own work, which delays the nodes as much as any other.
      const before = now;
      await sleep(clock, TICK_MS);
      now = clock.now();
      governor.sawLag(now - before - TICK_MS);
      this.#books.meter.accrue(this.fleet?.size ?? 0, now - before);
      if (this.#books.meter.elapsedMs >= this.#nextSecondAt) this.#everySecond();
    }
  }

  sample(): void {
    const { falseFailures, ghosts, lostUpdates, leaderChanges } = this.#books.counts();
    const faults = falseFailures + ghosts + lostUpdates;
    this.#books.meter.sample({
      phase: this.#phase,
      nodes: this.fleet?.serving ?? 0,
      faults,
      leaderChanges,
      servers: this.#servers.latest,
    });
  }

  #everySecond(): void {
    const { meter, governor, ledger, observer } = this.#books;
    this.#nextSecondAt = (Math.floor(meter.elapsedMs / 1000) + 1) * 1000;
    this.#seconds++;
    // After a stall of ours, the replies may be waiting unread, so nothing is counted as lost yet.
    if (!governor.strained) ledger.sweep();
    observer?.forgetGone();
    if (this.fleet) void observer?.checkLeader();
    if (this.fleet && this.#seconds % AUDIT_EVERY_SECONDS === 0) void observer?.audit();
    if (this.fleet && this.#seconds % this.#secondsPerSample === 0) this.sample();
    if (this.#phase !== "leaving") this.stoppedBecause ??= this.#danger() ?? this.#dangerInSearch() ?? null;
    this.#showProgress();
    governor.nextSecond();
  }

  /** Why going on might harm the pool. */
  #danger(): string | undefined {
    const { governor, observer, ledger } = this.#books;
    if (governor.saturated) return "the generator is saturated";
    if (observer?.flapped)
      return `${JSON.stringify(observer.flapped)}, which is not ours, failed and came back, and the load may be why`;
    if (
      ledger.falseFailures >=
      Math.max(MAX_FALSE_FAILURES.atLeast, this.wantedNodes * MAX_FALSE_FAILURES.share)
    )
      return "the pool keeps finding our nodes failed; every member must be able to reach their gossip ports";
    return undefined;
  }

  /** A search goes up until something gives, so it backs off at the first sign. */
  #dangerInSearch(): string | undefined {
    const { search } = this.#plan;
    if (!search || !this.fleet) return undefined;
    const { falseFailures, otherFailures, lostUpdates, leaderChanges } = this.#books.countsInStep();
    if (falseFailures + lostUpdates + leaderChanges > 0)
      return "the step has failed, and more of it might harm the pool";
    if (otherFailures > 0) return "a member that is not ours failed, and the load may be why";
    const waitedMs = this.#books.ledger.longestWaitMs();
    if (waitedMs > HOPELESS_FLIP_FACTOR * search.maxFlipMs)
      return `a flip had taken ${Math.round(waitedMs)} ms`;
    return undefined;
  }

  #showProgress(): void {
    const { meter, governor } = this.#books;
    const sample = meter.timeline.at(-1);
    this.#hooks.onProgress({
      ...this.#books.counts(),
      phase: this.#phase,
      elapsedMs: meter.elapsedMs,
      nodes: this.fleet?.serving ?? 0,
      wantedNodes: this.wantedNodes,
      sample: sample && mergeSamples([sample]),
      strained: governor.strained,
    });
  }
}
