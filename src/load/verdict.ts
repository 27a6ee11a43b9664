// From what was measured to what it means. It is pure, so every generator of a run comes to the same report.
import { formatDuration } from "../codec/duration.js";
import { TSAGENT_VERSION } from "../runtime/version.js";
import {
  mergeErrorKinds,
  mergeIncidents,
  mergeOutcomes,
  mergeTimelines,
  mostOf,
  type OutcomePart,
  type RunPart,
  sumOf,
} from "./parts.js";
import { type Load, type Plan, stepsOf } from "./plan.js";
import { counted, type Limit, type Outcome, type Report, type Step } from "./report.js";

/** Above this, work queues up in the generator, and that wait is part of every latency. */
const BUSY_CPU_PERCENT = 90;
const ENOUGH_OF_ASKED = 0.9;

const present = (problems: (string | false | undefined)[]): string[] =>
  problems.filter((problem): problem is string => !!problem);

function generatorProblems({ lateSeconds, rates }: Outcome, { maxLagMs }: Plan): string[] {
  const skewed =
    "so these figures are partly its own: give it a core to itself, or share the load among several";
  return present([
    lateSeconds > 0
      ? `the generator ran over ${formatDuration(maxLagMs)} late in ${counted(lateSeconds, "second")}, ${skewed}`
      : rates.cpuPercent > BUSY_CPU_PERCENT && `the generator used ${rates.cpuPercent}% of a core, ${skewed}`,
  ]);
}

function shortfalls(outcome: Outcome): string[] {
  const shortOf = (what: string, { asked, made }: Outcome["flips"]): string | false =>
    made < Math.floor(asked * ENOUGH_OF_ASKED) && `only ${made} of ${asked} ${what} could be made`;
  return present([shortOf("flips", outcome.flips), shortOf("replacements", outcome.replacements)]);
}

export function problemsOf(outcome: Outcome, plan: Plan): string[] {
  const { stoppedBecause, falseFailures, ghosts, lostUpdates } = outcome;
  return present([
    stoppedBecause !== null && `stopped early: ${stoppedBecause}`,
    falseFailures > 0 && counted(falseFailures, "false failure"),
    ghosts > 0 && counted(ghosts, "ghost"),
    lostUpdates > 0 && counted(lostUpdates, "lost update"),
    ...shortfalls(outcome),
    ...generatorProblems(outcome, plan),
  ]);
}

function missedObjectives({ latencyMs, leaderChanges }: Outcome, { search }: Plan): string[] {
  const over = (what: string, p99: number | null, mostMs: number): string | false =>
    (p99 ?? 0) > mostMs &&
    `1 ${what} in 100 took ${p99} ms or more, against an objective of ${formatDuration(mostMs)}`;
  if (!search) return [];
  return present([
    over("flip", latencyMs.flipToWatcher.p99, search.maxFlipMs),
    over("join", latencyMs.joinToPassing.p99, search.maxJoinMs),
    leaderChanges > 0 && counted(leaderChanges, "leader change"),
  ]);
}

export function judgeStep(parts: OutcomePart[], load: Load, plan: Plan): Step {
  const outcome = mergeOutcomes(parts);
  return { load, ...outcome, problems: [...missedObjectives(outcome, plan), ...problemsOf(outcome, plan)] };
}

/** `isCutShort` says that the last step was ended from outside, and so neither held nor gave. */
export function limitOf(steps: Step[], plan: Plan, isCutShort: boolean): Limit {
  const held = steps.filter(({ problems, heldMs }) => problems.length === 0 && heldMs === plan.durationMs);
  const lastHeld = held.at(-1)?.load ?? null;
  const failed = steps.find(({ problems }) => problems.length > 0);
  if (!failed || isCutShort) return { lastHeld, gave: null, why: [] };
  // Every objective was met, but all the instances or nodes were busy with their last change.
  if (failed.problems.length === shortfalls(failed).length) {
    const remedy = "the fleet is too small for that rate, so raise --nodes";
    return { lastHeld, gave: "generator", why: [...failed.problems, remedy] };
  }
  const { eventLoopLag, flipToWatcher } = failed.latencyMs;
  // A flip passes through the generator's event loop at least twice, on its way out and on its way back.
  const lagExplainsFlips =
    2 * (eventLoopLag.p99 ?? 0) > (flipToWatcher.p99 ?? Infinity) / 2 &&
    flipToWatcher.p99! > plan.search!.maxFlipMs;
  const isOurs = generatorProblems(failed, plan).length > 0 || lagExplainsFlips;
  return { lastHeld, gave: isOurs ? "generator" : "servers", why: failed.problems };
}

export function reportOf(
  run: string,
  plan: Plan,
  generators: Report["generators"],
  parts: RunPart[],
): Report {
  const whole = mergeOutcomes(parts.map((part) => part.whole));
  const stepCount = Math.min(...parts.map((part) => part.steps.length));
  const steps = stepsOf(plan)
    .slice(0, stepCount)
    .map((load, at) =>
      judgeStep(
        parts.map((part) => part.steps[at]!),
        load,
        plan,
      ),
    );
  const interrupted = parts.some((part) => part.interrupted);
  const dead = generators.filter(({ died }) => died);
  const limit = plan.search ? limitOf(steps, plan, interrupted || dead.length > 0) : null;
  const leftBehind = parts.some((part) => !part.leftBehind)
    ? null
    : [...new Set(parts.flatMap((part) => part.leftBehind!))];
  return {
    run,
    startedAt: parts[0]!.startedAt,
    tsagentVersion: TSAGENT_VERSION,
    servers: parts[0]!.servers,
    generators,
    plan,
    interrupted,
    ...whole,
    catalogWrites: sumOf(parts, (part) => part.catalogWrites),
    peakRssBytes: mostOf(parts, (part) => part.peakRssBytes),
    errorKinds: mergeErrorKinds(parts),
    incidents: mergeIncidents(parts),
    leftBehind,
    steps,
    limit,
    problems: present([
      ...dead.map(({ name, host }) => `the generator ${name} on ${host} died`),
      ...(limit
        ? [!limit.lastHeld && !interrupted && "not even the first step held"]
        : problemsOf(whole, plan)),
      leftBehind === null && `no server confirmed the clean-up: look for nodes named ${run}-*`,
      !!leftBehind?.length && `still in the catalog, for \`consul force-leave\`: ${leftBehind.join(" ")}`,
    ]),
    timeline: mergeTimelines(parts.map((part) => part.timeline)),
  };
}
