import { Agent } from "../agent/agent.js";
import type { Codec } from "../gossip/wire/codec.js";
import { TsagentError } from "../runtime/errors.js";
import { sleep } from "../runtime/wait.js";
import { Books } from "./books.js";
import { cachingCodec } from "./caching-codec.js";
import { type Crew, KvCrew, loneCrew, REPORT } from "./crew.js";
import { Fleet } from "./fleet.js";
import { MAX_SUSPICION_MS } from "./ledger.js";
import { Observer } from "./observer.js";
import { Pace, type RunHooks } from "./pace.js";
import type { OutcomePart, RunPart } from "./parts.js";
import {
  agentOptions,
  countFor,
  type Names,
  newNames,
  type Plan,
  shareOf,
  sourceAddresses,
  stepsOf,
  type Target,
} from "./plan.js";
import type { Report } from "./report.js";
import { type ServerApi, ServerStats } from "./server-stats.js";
import { growTo, hold, type Stage, startFirstNode } from "./step.js";
import { judgeStep, reportOf } from "./verdict.js";

const OBSERVER_JOIN_ATTEMPTS = 4;
/** Few enough that each is acknowledged in time, even by a generator that was saturated. */
const LEAVES_AT_ONCE = 4;
const TURN_POLL_MS = 10;
/** After an interruption, how long the servers get to drop our nodes before we remove what remains. */
const HURRIED_WAIT_MS = 5_000;
/** How long generators wait for each other: at the start, while a scheduler places them, and for the last report. */
const CREW_WAIT_MS = 10 * 60_000;

export interface RunOptions extends RunHooks {
  /** The name under which several generators meet. */
  sharedRun?: string;
  serverApis: ServerApi[];
}

/** One generator's run, from the first join to the clean-up. */
export class LoadRun {
  readonly names: Names;
  readonly #plan: Plan;
  readonly #target: Target;
  readonly #options: RunOptions;
  readonly #books: Books;
  readonly #servers: ServerStats;
  readonly #pace: Pace;

  constructor(plan: Plan, target: Target, options: RunOptions) {
    this.names = newNames(options.sharedRun);
    this.#plan = plan;
    this.#target = target;
    this.#options = options;
    this.#books = new Books(plan);
    this.#servers = new ServerStats(this.#books.context, options.serverApis);
    this.#pace = new Pace(plan, this.#books, this.#servers, options);
  }

  /** Rejects if not even one node can come up. Whatever happens, every agent has left by the time it settles. */
  async run(): Promise<Report> {
    const target = this.#target;
    if (target.bind.length > 0) this.#addresses(target.bind, false);
    const own = {
      node: `${this.names.generator}-observer`,
      bind: target.bind[0],
      port: target.firstPort ?? 0,
    };
    const options = agentOptions(target, { ...own, retryMax: OBSERVER_JOIN_ATTEMPTS });
    const codec = cachingCodec();
    let agent: Agent | undefined;
    try {
      await this.#servers.start();
      agent = await Agent.start(options, { log: this.#books.errors, network: { codec } });
      const observer = (this.#books.observer = new Observer(agent, this.#books.ledger, this.names));
      await this.#join(agent);
      const streams =
        agent.settings.useStreamingBackend !== false && agent.servers.list().some((server) => server.streams);
      const addresses = this.#addresses(
        target.bind.length > 0 ? target.bind : [agent.identity.host],
        streams,
      );
      const crew = await this.#meet(agent);
      // One generator's readings are enough.
      if (crew.seat > 0) this.#servers.stop();
      const part = await this.#makeLoad({ crew, observer, addresses, codec });
      return await this.#pool(crew, observer, part);
    } finally {
      this.#servers.stop();
      await this.#pace.crew?.close();
      await agent?.leave();
    }
  }

  /** For the largest fleet that this generator may come to. */
  #addresses(given: string[], hasStreams: boolean): string[] {
    const plan = this.#plan;
    const nodes = countFor(0, stepsOf(plan).at(-1)!.nodes, plan.generators);
    const streams = hasStreams ? Math.ceil(nodes * Math.min(1, plan.watchers / plan.nodes)) : 0;
    return sourceAddresses({ nodes, streams, nodesPerAddress: plan.nodesPerAddress }, given);
  }

  async #join(observer: Agent): Promise<void> {
    let gaveUp: TsagentError | undefined;
    void observer.stopped.then((reason) => (gaveUp = reason));
    await this.#pace.during("joining", () => {
      if (gaveUp) throw gaveUp;
      const reason = observer.notReadyReason();
      if (reason && this.#books.meter.elapsedMs > this.#plan.deadlineMs)
        throw new TsagentError("JOIN_FAILED", reason);
      return reason === undefined;
    });
    this.#throwIfEnding();
  }

  async #meet(agent: Agent): Promise<Crew> {
    const { sharedRun } = this.#options;
    if (!sharedRun) return (this.#pace.crew = loneCrew(this.names.generator));
    const crew = new KvCrew(agent, sharedRun, this.#plan);
    await crew.join(this.names.generator);
    this.#pace.crew = crew;
    await this.#pace.during("meeting", () => {
      const present = crew.members.filter(Boolean).length;
      if (this.#books.meter.elapsedMs > CREW_WAIT_MS)
        throw new TsagentError("TIMEOUT", `only ${present} of ${crew.members.length} generators have come`);
      return present === crew.members.length;
    });
    // Once all have met, the others count on our report.
    if (!crew.members.every(Boolean) || crew.failure) this.#throwIfEnding();
    return crew;
  }

  #throwIfEnding(): void {
    const { ending, crew, stoppedBecause } = this.#pace;
    if (!ending) return;
    const dead = crew?.members.find((member) => member?.died);
    const reason = dead
      ? `the generator ${dead.name} on ${dead.host} died`
      : (stoppedBecause ?? "interrupted");
    throw crew?.failure ?? new TsagentError("ABORTED", `${reason} before any load`);
  }

  async #makeLoad(parts: {
    crew: Crew;
    observer: Observer;
    addresses: string[];
    codec: Codec;
  }): Promise<RunPart> {
    const { crew, observer, addresses, codec } = parts;
    const [plan, books, pace] = [this.#plan, this.#books, this.#pace];
    const { membership } = observer.agent;
    const startedAt = new Date().toISOString();
    const servers = membership.servers().map(({ name }) => ({
      name,
      version: membership.member(name)?.tags.build?.split(":")[0] ?? "unknown",
    }));
    const { names } = this;
    const fleet = new Fleet(books.context, {
      plan,
      target: this.#target,
      names,
      seat: crew.seat,
      addresses,
      observer,
      codec,
      ledger: books.ledger,
    });
    pace.fleet = fleet;
    pace.restartClock();
    let leftBehind: string[] | undefined;
    try {
      await this.#takeSteps({ plan, books, pace, fleet, servers: this.#servers }, crew);
    } finally {
      leftBehind = await this.#cleanUp(fleet, observer);
    }
    return {
      startedAt,
      servers,
      interrupted: this.#options.signal.aborted,
      whole: books.closeRun(pace.stoppedBecause),
      steps: books.steps,
      catalogWrites: books.context.counters.get("catalog_writes"),
      peakRssBytes: process.resourceUsage().maxRSS * 1024,
      errorKinds: books.errors.kinds(),
      incidents: books.ledger.incidents,
      leftBehind: leftBehind ?? null,
      timeline: books.meter.timeline,
    };
  }

  async #takeSteps(stage: Stage, crew: Crew): Promise<void> {
    const { plan, books, pace } = stage;
    const exchange = async (
      topic: string,
      message: unknown,
      phase: "starting" | "settling",
    ): Promise<void> => {
      if (!pace.ending) crew.post(topic, message);
      await pace.during(phase, () => crew.isComplete(topic));
    };
    pace.wantedNodes = countFor(crew.seat, plan.nodes, plan.generators);
    if (!pace.ending) await startFirstNode(stage);
    for (const [at, load] of stepsOf(plan).entries()) {
      const share = shareOf(load, crew.seat, plan.generators);
      await growTo(stage, share.nodes);
      await exchange(`up-${at}`, true, "starting");
      const held = await hold(stage, share);
      await exchange(`step-${at}`, books.closeStep(held, pace.stoppedBecause), "settling");
      if (pace.ending || judgeStep(crew.posted<OutcomePart>(`step-${at}`), load, plan).problems.length > 0)
        return;
    }
  }

  async #cleanUp(fleet: Fleet, observer: Observer): Promise<string[] | undefined> {
    const { context, ledger, throttle } = this.#books;
    const { clock } = context;
    throttle.begin(clock.now());
    // Whoever interrupted us may soon send SIGKILL, which would leave failed nodes behind.
    const turn = async (): Promise<void> => {
      while (!this.#options.signal.aborted && throttle.due(clock.now(), fleet.serving) === 0)
        await sleep(clock, TURN_POLL_MS);
    };
    let leftAt: number | undefined;
    const leaving = fleet.close(LEAVES_AT_ONCE, turn).finally(() => (leftAt = clock.now()));
    await this.#pace.during("leaving", (now) => {
      if (leftAt === undefined) return false;
      const waitMs = this.#options.signal.aborted ? HURRIED_WAIT_MS : this.#plan.deadlineMs;
      return ledger.trackedCount === 0 || now - leftAt > waitMs + (ledger.awaitsCrash ? MAX_SUSPICION_MS : 0);
    });
    await leaving;
    this.#pace.sample();
    return observer.removeGhosts();
  }

  /** Cleans up after any generator that has died, and makes one report of what the others measured. */
  async #pool(crew: Crew, observer: Observer, part: RunPart): Promise<Report> {
    const { clock } = this.#books.context;
    const waitUntil = (limitMs: number, isOver: () => boolean): Promise<void> => {
      const deadline = clock.now() + limitMs;
      return this.#pace.during("leaving", (now) => isOver() || now > deadline);
    };
    this.#pace.fleet = undefined;
    crew.post("clean", true);
    await waitUntil(CREW_WAIT_MS, () => crew.isComplete("clean") || !!crew.failure);
    for (const { name } of crew.members.flatMap((member) => (member?.died ? [member] : []))) {
      // A node that is forced out while the pool still takes it for alive counts as left once it is found failed.
      observer.forceOutAll(name);
      await waitUntil(this.#plan.deadlineMs + MAX_SUSPICION_MS, () => !observer.hasMembersOf(name));
      const remaining = await observer.removeGhosts(name);
      part.leftBehind = remaining && part.leftBehind ? [...part.leftBehind, ...remaining] : null;
    }
    crew.post(REPORT, part);
    await waitUntil(CREW_WAIT_MS, () => crew.isComplete(REPORT) || !!crew.failure);
    if (!crew.isComplete(REPORT))
      throw crew.failure ?? new TsagentError("TIMEOUT", "not every generator has reported");
    const generators = crew.members.flatMap((member) => member ?? []);
    return reportOf(this.names.run, this.#plan, generators, crew.posted<RunPart>(REPORT));
  }
}
