import { formatDuration } from "../codec/duration.js";
import type { ErrorKind } from "./error-tally.js";
import type { Percentiles } from "./latency.js";
import type { Incident } from "./ledger.js";
import { type Load, LOAD_FIELDS, type Plan } from "./plan.js";
import type { ServerFigures } from "./server-stats.js";

export type Phase = "joining" | "meeting" | "starting" | "holding" | "settling" | "leaving";

export interface Rates {
  catalogWritesPerSecond: number;
  heartbeatsPerSecond: number;
  gossipBytesSentPerNodePerSecond: number;
  gossipBytesReceivedPerNodePerSecond: number;
  /** The busiest generator's own CPU use, measured against one core. */
  cpuPercent: number;
}

/** The stretch of the run that ends at `seconds`. */
export interface Sample extends Rates, ServerFigures {
  seconds: number;
  phase: Phase;
  nodes: number;
  /** False failures, ghosts and lost updates so far. */
  faults: number;
  leaderChanges: number;
  flipP50Ms: number | null;
  flipMaxMs: number | null;
  joinMaxMs: number | null;
  leaveMaxMs: number | null;
  lagMaxMs: number | null;
}

export interface Faults {
  falseFailures: number;
  /** Failures of members that are not ours, which may really have died. */
  otherFailures: number;
  ghosts: number;
  lostUpdates: number;
  errors: number;
}

export interface Progress extends Faults {
  phase: Phase;
  elapsedMs: number;
  nodes: number;
  wantedNodes: number;
  /** The latest sample, if there is one yet. */
  sample: Sample | undefined;
  strained: boolean;
}

export type Latencies = Record<
  "joinToPassing" | "flipToWatcher" | "leaveToGone" | "crashToFailed" | "eventLoopLag",
  Percentiles
>;

/** What is measured over one step, and over the whole run. */
export interface Outcome extends Faults {
  heldMs: number;
  latencyMs: Latencies;
  flips: { asked: number; made: number };
  replacements: { asked: number; made: number };
  /** Nodes that rolling deploys replaced. */
  deployed: number;
  /** While the load was held, or over the start-up if it never was. */
  rates: Rates;
  lateSeconds: number;
  leaderChanges: number;
  /** The highest of each while the load was held. */
  serverFigures: ServerFigures;
  /** Why the generator ended it early. */
  stoppedBecause: string | null;
}

export interface Step extends Outcome {
  load: Load;
  /** Empty if it held. */
  problems: string[];
}

export interface Limit {
  /** Null if not even the first step held. */
  lastHeld: Load | null;
  /** Null if nothing did: the search reached its ceiling, or was ended from outside. */
  gave: "servers" | "generator" | null;
  why: string[];
}

/** What `--json` writes. docs/load.md describes each field. */
export interface Report extends Outcome {
  run: string;
  startedAt: string;
  tsagentVersion: string;
  servers: { name: string; version: string }[];
  generators: { name: string; host: string; died: boolean }[];
  plan: Plan;
  interrupted: boolean;
  catalogWrites: number;
  /** Of the largest generator. */
  peakRssBytes: number;
  errorKinds: ErrorKind[];
  incidents: Incident[];
  /** Our nodes that the catalog still listed at the end. Null if no server would say. */
  leftBehind: string[] | null;
  steps: Step[];
  /** Set by `--find-limit`. */
  limit: Limit | null;
  /** What went wrong. Empty if the servers kept up with the load, or if a limit was found. */
  problems: string[];
  timeline: Sample[];
}

export const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const round = (value: number): number => Number(value.toPrecision(3));
const figure = (value: number | null): string => (value === null ? "-" : String(value));
const inSeconds = (ms: number): string => formatDuration(Math.round(ms / 1000) * 1000);

export function describeLoad({ nodes, flipsPerSecond, churnPerMinute }: Load): string {
  return `${counted(nodes, "node")}, ${round(flipsPerSecond)} flips/s, ${round(churnPerMinute)} replaced/min`;
}

export function describePlan({ plan, servers }: Report): string {
  const versions = [...new Set(servers.map(({ version }) => version))].join(", ");
  const among = plan.distinctServices > plan.services ? ` out of ${plan.distinctServices}` : "";
  return [
    plan.search ? `Raising ${plan.search.raises} from ${describeLoad(plan)}` : describeLoad(plan),
    `${counted(plan.services, "service")} on each${among}`,
    counted(plan.watchers, "watcher"),
    ...(plan.generators > 1 ? [counted(plan.generators, "generator")] : []),
    `on ${counted(servers.length, "server")} (Consul ${versions})`,
  ].join(", ");
}

export function verdictOf({ problems, heldMs, interrupted, limit, generators }: Report): string[] {
  const failures = problems.map((problem) => `Not held: ${problem}.`);
  if (limit) return [...limitVerdict(limit, interrupted || generators.some(({ died }) => died)), ...failures];
  if (problems.length > 0) return failures;
  const start = interrupted ? "Interrupted after" : "Held for";
  return [`${start} ${inSeconds(heldMs)}, with no false failures, ghosts or lost updates.`];
}

function limitVerdict({ lastHeld, gave, why }: Limit, interrupted: boolean): string[] {
  const held = lastHeld ? [`The last step that held: ${describeLoad(lastHeld)}.`] : [];
  const when = lastHeld ? "Then" : "In the first step";
  if (gave === "servers") return [...held, `${when} the servers gave: ${why.join("; ")}.`];
  if (gave === "generator")
    return [...held, `${when} the generator gave, so the servers may bear more: ${why.join("; ")}.`];
  return [
    ...held,
    interrupted ? "Interrupted before anything gave." : "Nothing gave, so the limit is higher.",
  ];
}

function stepsTable({ steps, plan: { search, durationMs } }: Report): string[][] {
  if (!search) return [];
  const spread = ({ p50, p99 }: Percentiles): string => `${figure(p50)} / ${figure(p99)}`;
  const rows = steps.map(({ load, latencyMs, rates, serverFigures, problems, heldMs }) => [
    String(load[LOAD_FIELDS[search.raises]]),
    spread(latencyMs.flipToWatcher),
    spread(latencyMs.joinToPassing),
    String(rates.catalogWritesPerSecond),
    `${rates.cpuPercent} / ${figure(serverFigures.serverCpuPercent)}`,
    problems.length > 0 ? "gave" : heldMs < durationMs ? "cut short" : "held",
  ]);
  const heading = [
    "Flip ms, p50 / p99",
    "Join ms, p50 / p99",
    "Writes/s",
    "CPU %, generator / server",
    "Outcome",
  ];
  return [[`--${search.raises}`, ...heading], ...rows];
}

function serverRows({ serverFigures, leaderChanges }: Report): string[][] {
  const { serverCpuPercent, serverMemoryMb, raftCommitMs, gossipQueue } = serverFigures;
  const rows = [["Leader changes", String(leaderChanges)]];
  if (gossipQueue === null) return rows;
  const noCpu = "unknown: set telemetry.prometheus_retention_time on the servers";
  return [
    ...rows,
    ["Busiest server's CPU", serverCpuPercent === null ? noCpu : `${serverCpuPercent}% of a core at most`],
    ["Largest server's memory", `${figure(serverMemoryMb)} MB at most`],
    [
      "Raft commit",
      raftCommitMs === null ? "not reported yet" : `${raftCommitMs} ms at most, as a mean over 10 s`,
    ],
    ["Longest gossip queue", figure(gossipQueue)],
  ];
}

/** Each table is a list of rows, the first of them its heading. */
export function tablesOf(report: Report): string[][][] {
  const { latencyMs, rates, flips, replacements, errorKinds } = report;
  const latency = (name: string, { samples, p50, p99, max }: Percentiles): string[] => [
    name,
    ...[p50, p99, max, samples].map(figure),
  ];
  const latencies = [
    ["Latency (ms)", "p50", "p99", "max", "samples"],
    latency("Join to passing", latencyMs.joinToPassing),
    latency("Flip to watcher", latencyMs.flipToWatcher),
    latency("Leave to gone", latencyMs.leaveToGone),
    ...(report.plan.crashShare > 0 ? [latency("Crash to failed", latencyMs.crashToFailed)] : []),
    latency("Event-loop lag", latencyMs.eventLoopLag),
  ];
  const gossip = `${rates.gossipBytesSentPerNodePerSecond} B/s out, ${rates.gossipBytesReceivedPerNodePerSecond} B/s in`;
  const figures = [
    ["Figure", "Value"],
    [
      "Held for",
      `${inSeconds(report.heldMs)} of ${formatDuration(report.plan.durationMs * Math.max(1, report.steps.length))}`,
    ],
    ["Flips", `${flips.made} of ${flips.asked}`],
    ["Nodes replaced", `${replacements.made} of ${replacements.asked}`],
    ...(report.plan.deployEveryMs > 0 ? [["Nodes redeployed", String(report.deployed)]] : []),
    ["Heartbeats", `${rates.heartbeatsPerSecond}/s`],
    ["Catalog writes", `${rates.catalogWritesPerSecond}/s, ${report.catalogWrites} in the whole run`],
    ["Gossip per node", gossip],
    ["False failures", String(report.falseFailures)],
    ["Other members failed", String(report.otherFailures)],
    ["Ghosts", String(report.ghosts)],
    ["Lost updates", String(report.lostUpdates)],
    ["Errors", String(report.errors)],
    ...serverRows(report),
    [
      report.plan.generators > 1 ? "Busiest generator" : "Generator",
      `${rates.cpuPercent}% of a core, ${Math.round(report.peakRssBytes / 1e6)} MB at most`,
    ],
  ];
  const errors = errorKinds.map(({ what, count, example }) => [String(count), what, example ?? ""]);
  const incidents = report.incidents.map(({ at, node, what }) => [at, node, what]);
  return [
    stepsTable(report),
    latencies,
    figures,
    [["Count", "Error", "First cause"], ...errors],
    [["When", "Node", "First faults"], ...incidents],
  ].filter((rows) => rows.length > 1);
}

export function progressLine(progress: Progress): string {
  const { phase, elapsedMs, nodes, sample, strained } = progress;
  const faults = [
    [progress.falseFailures, "false failure"],
    [progress.otherFailures, "other failure"],
    [progress.ghosts, "ghost"],
    [progress.lostUpdates, "lost update"],
    [progress.errors, "error"],
  ] as const;
  const ms = (value: number | null | undefined): string => (value == null ? "-" : `${Math.ceil(value)}ms`);
  return [
    `${inSeconds(elapsedMs)} ${phase}`,
    `${nodes}/${progress.wantedNodes} nodes`,
    // Ahead of the rates, which a narrow terminal cuts off.
    ...(strained ? ["SATURATED"] : []),
    ...faults.filter(([count]) => count > 0).map(([count, noun]) => counted(count, noun)),
    `flip ${ms(sample?.flipP50Ms)}`,
    `${Math.round(sample?.catalogWritesPerSecond ?? 0)} writes/s`,
    `lag ${ms(sample?.lagMaxMs)}`,
    `cpu ${Math.round(sample?.cpuPercent ?? 0)}%`,
  ].join("  ");
}
