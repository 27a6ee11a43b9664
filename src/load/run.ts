import { Agent } from "../agent/agent.js";
import { type Context, createContext } from "../runtime/context.js";
import { Counters } from "../runtime/counters.js";
import { TsagentError } from "../runtime/errors.js";
import { TSAGENT_VERSION } from "../runtime/version.js";
import { sleep } from "../runtime/wait.js";
import { cachingCodec } from "./caching-codec.js";
import { ErrorTally } from "./error-tally.js";
import { Fleet } from "./fleet.js";
import { Governor, Pacer } from "./governor.js";
import { Ledger } from "./ledger.js";
import { Meter } from "./meter.js";
import { Observer } from "./observer.js";
import { agentOptions, newRunName, type Plan, sourceAddresses, type Target } from "./plan.js";
import { type Faults, type Phase, problemsOf, type Progress, type Report } from "./report.js";

const STEP_MS = 10;
const AUDIT_EVERY_SECONDS = 5;
/** About how many samples a timeline holds, however long the run. */
const TIMELINE_SAMPLES = 600;
/** The pace of the start-up while the generator is short of headroom. */
const SLOW_JOINS_PER_SECOND = 2;
const OBSERVER_JOIN_ATTEMPTS = 4;
/** Few enough that each is acknowledged in time, even by a generator that was saturated. */
const LEAVES_AT_ONCE = 4;
/** After an interruption, how long the servers get to drop our nodes before we remove what remains. */
const HURRIED_WAIT_MS = 5_000;
/** The run ends when false failures number this share of the nodes, or this many if that is more. */
const MAX_FALSE_FAILURES = { share: 0.1, atLeast: 5 };

export interface RunHooks {
  /** Ends the run early. It still cleans up and reports. */
  signal: AbortSignal;
  /** Called every second, and with each new phase. */
  onProgress(progress: Progress): void;
}

type Held = Pick<Report, "heldMs" | "flips" | "replacements" | "rates">;

/** One run of the load generator, from the first join to the clean-up. */
export class LoadRun {
  readonly name = newRunName();
  readonly #plan: Plan;
  readonly #target: Target;
  readonly #hooks: RunHooks;
  readonly #errors: ErrorTally;
  /** Shared by all the nodes, so that their counters add up. */
  readonly #context: Context;
  readonly #ledger: Ledger;
  readonly #governor: Governor;
  readonly #meter: Meter;
  #observer: Observer | undefined;
  #fleet: Fleet | undefined;
  #phase: Phase = "joining";
  #stoppedBecause: string | undefined;
  #seconds = 0;
  #nextSecondAt = 1_000;

  constructor(plan: Plan, target: Target, hooks: RunHooks) {
    this.#plan = plan;
    this.#target = target;
    this.#hooks = hooks;
    const counters = new Counters();
    this.#errors = new ErrorTally(counters);
    this.#context = createContext({ counters, log: this.#errors });
    this.#ledger = new Ledger(this.#context.clock, plan.deadlineMs);
    this.#governor = new Governor(plan.maxLagMs);
    this.#meter = new Meter(this.#context, this.#ledger, this.#governor);
  }

  /** Rejects if not even one node can come up. Whatever happens, every agent has left by the time it settles. */
  async run(): Promise<Report> {
    const [plan, target] = [this.#plan, this.#target];
    const startedAt = new Date().toISOString();
    if (target.bind.length > 0) sourceAddresses(plan, target.bind);
    const own = { node: `${this.name}-observer`, bind: target.bind[0], port: target.firstPort ?? 0 };
    const options = agentOptions(target, { ...own, retryMax: OBSERVER_JOIN_ATTEMPTS });
    const codec = cachingCodec();
    const agent = await Agent.start(options, { log: this.#errors, network: { codec } });
    try {
      const observer = new Observer(agent, this.#ledger, this.name);
      this.#observer = observer;
      await this.#join(agent);
      const servers = agent.membership.servers().map(({ name }) => ({
        name,
        version: agent.membership.member(name)?.tags.build?.split(":")[0] ?? "unknown",
      }));
      const addresses = sourceAddresses(plan, target.bind.length > 0 ? target.bind : [agent.identity.host]);
      const parts = { plan, target, addresses, observer, codec, runName: this.name, ledger: this.#ledger };
      const fleet = new Fleet(this.#context, parts);
      this.#fleet = fleet;
      let held: Held;
      let leftBehind: string[] | undefined;
      try {
        await this.#startUp(fleet);
        held = await this.#hold(fleet);
        await this.#during("settling", () => this.#ledger.settled && !fleet.replacing);
      } finally {
        leftBehind = await this.#cleanUp(fleet, observer);
      }
      const report = { ...this.#findings(), startedAt, servers, ...held, leftBehind: leftBehind ?? null };
      return { ...report, problems: problemsOf(report), timeline: this.#meter.timeline };
    } finally {
      await agent.leave();
    }
  }

  async #join(observer: Agent): Promise<void> {
    let gaveUp: TsagentError | undefined;
    void observer.stopped.then((reason) => (gaveUp = reason));
    await this.#during("joining", () => {
      if (gaveUp) throw gaveUp;
      const reason = observer.notReadyReason();
      if (reason && this.#meter.elapsedMs > this.#plan.deadlineMs)
        throw new TsagentError("JOIN_FAILED", reason);
      return reason === undefined;
    });
    if (this.#ending)
      throw new TsagentError("ABORTED", this.#stoppedBecause ?? "interrupted before any load");
  }

  async #startUp(fleet: Fleet): Promise<void> {
    const { nodes, joinsPerSecond } = this.#plan;
    // One node goes first, so that a wrong token or certificate costs the pool one member and not hundreds.
    fleet.grow();
    await this.#during("starting", () => {
      const stuck = fleet.stuck();
      if (stuck) throw new TsagentError("JOIN_FAILED", stuck);
      return fleet.serving > 0;
    });
    const startedAt = this.#context.clock.now();
    const joins = new Pacer(joinsPerSecond, startedAt);
    const slowJoins = new Pacer(Math.min(joinsPerSecond, SLOW_JOINS_PER_SECOND), startedAt);
    await this.#during("starting", (now) => {
      const [due, slowlyDue] = [joins.due(now), slowJoins.due(now)];
      this.#offer(Math.min(this.#governor.hasHeadroom ? due : slowlyDue, nodes - fleet.size), () =>
        fleet.grow(),
      );
      this.#stoppedBecause ??= fleet.stuck();
      return fleet.serving === nodes;
    });
  }

  async #hold(fleet: Fleet): Promise<Held> {
    const { flipsPerSecond, churnPerMinute, durationMs } = this.#plan;
    const start = this.#meter.read();
    const [flips, churn] = [new Pacer(flipsPerSecond, start.at), new Pacer(churnPerMinute / 60, start.at)];
    let [flipped, replaced, heldMs] = [0, 0, 0];
    await this.#during("holding", (now) => {
      heldMs = Math.min(now - start.at, durationMs);
      flipped += this.#offer(flips.due(start.at + heldMs), () => fleet.flip());
      replaced += this.#offer(churn.due(start.at + heldMs), () => fleet.replace());
      return heldMs === durationMs;
    });
    return {
      heldMs: Math.round(heldMs),
      flips: { asked: flips.asked, made: flipped },
      replacements: { asked: churn.asked, made: replaced },
      rates: this.#meter.ratesSince(heldMs > 0 ? start : this.#meter.first),
    };
  }

  async #cleanUp(fleet: Fleet, observer: Observer): Promise<string[] | undefined> {
    const { clock } = this.#context;
    let leftAt: number | undefined;
    const leaving = fleet.close(LEAVES_AT_ONCE).finally(() => (leftAt = clock.now()));
    await this.#during("leaving", (now) => {
      if (leftAt === undefined) return false;
      const waitMs = this.#hooks.signal.aborted ? HURRIED_WAIT_MS : this.#plan.deadlineMs;
      return this.#ledger.trackedCount === 0 || now - leftAt > waitMs;
    });
    await leaving;
    this.#sample();
    return observer.removeGhosts();
  }

  /** Tries `act` up to `count` times, unless the generator is strained. Gives how often it worked. */
  #offer(count: number, act: () => boolean | void): number {
    let made = 0;
    while (made < count && !this.#governor.strained && act() !== false) made++;
    return made;
  }

  get #ending(): boolean {
    return this.#hooks.signal.aborted || this.#stoppedBecause !== undefined;
  }

  /** Calls `step` until it says that the phase is over. Only leaving goes on once the run is ending. */
  async #during(phase: Phase, step: (now: number) => boolean): Promise<void> {
    const { clock } = this.#context;
    const goesOn = (): boolean => phase === "leaving" || !this.#ending;
    if (goesOn() && phase !== this.#phase) {
      this.#phase = phase;
      this.#showProgress();
    }
    for (let now = clock.now(); goesOn() && !step(now);) {
      // The lag includes the step's own work, which delays the nodes as much as any other.
      const before = now;
      await sleep(clock, STEP_MS);
      now = clock.now();
      this.#governor.sawLag(now - before - STEP_MS);
      this.#meter.accrue(this.#fleet?.size ?? 0, now - before);
      if (this.#meter.elapsedMs >= this.#nextSecondAt) this.#everySecond();
    }
  }

  #everySecond(): void {
    const { durationMs, nodes, joinsPerSecond } = this.#plan;
    this.#nextSecondAt = (Math.floor(this.#meter.elapsedMs / 1000) + 1) * 1000;
    this.#seconds++;
    // After a stall of ours, the replies may be waiting unread, so nothing is counted as lost yet.
    if (!this.#governor.strained) this.#ledger.sweep();
    this.#observer?.forgetGone();
    if (this.#fleet && this.#seconds % AUDIT_EVERY_SECONDS === 0) void this.#observer?.audit();
    if (this.#phase !== "leaving") this.#stoppedBecause ??= this.#danger();
    const secondsPerSample = Math.max(
      1,
      Math.round((durationMs / 1000 + nodes / joinsPerSecond) / TIMELINE_SAMPLES),
    );
    if (this.#seconds % secondsPerSample === 0) this.#sample();
    this.#showProgress();
    this.#governor.nextSecond();
  }

  /** Why going on might harm the pool. */
  #danger(): string | undefined {
    const { nodes } = this.#plan;
    if (this.#governor.saturated) return "the generator is saturated";
    if (this.#observer?.flapped)
      return `${JSON.stringify(this.#observer.flapped)}, which is not ours, failed and came back, and the load may be why`;
    if (this.#ledger.falseFailures >= Math.max(MAX_FALSE_FAILURES.atLeast, nodes * MAX_FALSE_FAILURES.share))
      return "the pool keeps finding our nodes failed; every member must be able to reach their gossip ports";
    return undefined;
  }

  #sample(): void {
    const { falseFailures, ghosts, lostUpdates } = this.#faults();
    this.#meter.sample(this.#phase, this.#fleet?.serving ?? 0, falseFailures + ghosts + lostUpdates);
  }

  #showProgress(): void {
    this.#hooks.onProgress({
      ...this.#faults(),
      phase: this.#phase,
      elapsedMs: this.#meter.elapsedMs,
      nodes: this.#fleet?.serving ?? 0,
      sample: this.#meter.timeline.at(-1),
      strained: this.#governor.strained,
    });
  }

  #faults(): Faults {
    const { falseFailures, ghosts, lostUpdates } = this.#ledger;
    const otherFailures = this.#observer?.otherFailures ?? 0;
    return { falseFailures, otherFailures, ghosts: ghosts.size, lostUpdates, errors: this.#errors.total };
  }

  #findings(): Omit<Report, keyof Held | "startedAt" | "servers" | "leftBehind" | "problems" | "timeline"> {
    const { joinToPassing, flipToWatcher, leaveToGone } = this.#ledger;
    return {
      run: this.name,
      tsagentVersion: TSAGENT_VERSION,
      plan: this.#plan,
      interrupted: this.#hooks.signal.aborted,
      stoppedBecause: this.#stoppedBecause ?? null,
      latencyMs: {
        joinToPassing: joinToPassing.overall(),
        flipToWatcher: flipToWatcher.overall(),
        leaveToGone: leaveToGone.overall(),
        eventLoopLag: this.#governor.lag.overall(),
      },
      catalogWrites: this.#context.counters.get("catalog_writes"),
      ...this.#faults(),
      lateSeconds: this.#governor.lateSeconds,
      peakRssBytes: process.resourceUsage().maxRSS * 1024,
      errorKinds: this.#errors.kinds(),
      incidents: this.#ledger.incidents,
    };
  }
}
