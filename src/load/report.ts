import { formatDuration } from "../codec/duration.js";
import type { ErrorKind } from "./error-tally.js";
import type { Percentiles } from "./latency.js";
import type { Incident } from "./ledger.js";
import type { Plan } from "./plan.js";

export type Phase = "joining" | "starting" | "holding" | "settling" | "leaving";

export interface Rates {
  catalogWritesPerSecond: number;
  heartbeatsPerSecond: number;
  gossipBytesSentPerNodePerSecond: number;
  gossipBytesReceivedPerNodePerSecond: number;
  /** The generator's own CPU use, measured against one core. */
  cpuPercent: number;
}

/** The stretch of the run that ends at `seconds`. */
export interface Sample extends Rates {
  seconds: number;
  phase: Phase;
  nodes: number;
  /** False failures, ghosts and lost updates so far. */
  faults: number;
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
  /** The latest sample, if there is one yet. */
  sample: Sample | undefined;
  strained: boolean;
}

/** What `--json` writes. docs/load.md describes each field. */
export interface Report extends Faults {
  run: string;
  startedAt: string;
  tsagentVersion: string;
  servers: { name: string; version: string }[];
  plan: Plan;
  heldMs: number;
  interrupted: boolean;
  /** Why the generator ended the run early. */
  stoppedBecause: string | null;
  latencyMs: Record<"joinToPassing" | "flipToWatcher" | "leaveToGone" | "eventLoopLag", Percentiles>;
  flips: { asked: number; made: number };
  replacements: { asked: number; made: number };
  catalogWrites: number;
  /** While the load was held, or over the start-up if it never was. */
  rates: Rates;
  lateSeconds: number;
  peakRssBytes: number;
  errorKinds: ErrorKind[];
  incidents: Incident[];
  /** Our nodes that the catalog still listed at the end. Null if no server would say. */
  leftBehind: string[] | null;
  /** What went wrong. Empty if the servers kept up with the load. */
  problems: string[];
  timeline: Sample[];
}

/** Above this, work queues up in the generator, and that wait is part of every latency. */
const BUSY_CPU_PERCENT = 90;
const ENOUGH_OF_ASKED = 0.9;

export const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? "" : "s"}`;
const figure = (value: number | null): string => (value === null ? "-" : String(value));
const inSeconds = (ms: number): string => formatDuration(Math.round(ms / 1000) * 1000);

export function problemsOf(report: Omit<Report, "problems" | "timeline">): string[] {
  const { stoppedBecause, falseFailures, ghosts, lostUpdates, lateSeconds, leftBehind, rates, plan } = report;
  const shortOf = (what: string, { asked, made }: Report["flips"]): string | false =>
    made < Math.floor(asked * ENOUGH_OF_ASKED) && `only ${made} of ${asked} ${what} could be made`;
  const skewed =
    "so these figures are partly its own: give it a core to itself, or share the load among several";
  return [
    stoppedBecause !== null && `stopped early: ${stoppedBecause}`,
    falseFailures > 0 && counted(falseFailures, "false failure"),
    ghosts > 0 && counted(ghosts, "ghost"),
    lostUpdates > 0 && counted(lostUpdates, "lost update"),
    shortOf("flips", report.flips),
    shortOf("replacements", report.replacements),
    lateSeconds > 0
      ? `the generator ran over ${formatDuration(plan.maxLagMs)} late in ${counted(lateSeconds, "second")}, ${skewed}`
      : rates.cpuPercent > BUSY_CPU_PERCENT && `the generator used ${rates.cpuPercent}% of a core, ${skewed}`,
    leftBehind === null && `no server confirmed the clean-up: look for nodes named ${report.run}-*`,
    !!leftBehind?.length && `still in the catalog, for \`consul force-leave\`: ${leftBehind.join(" ")}`,
  ].filter((problem) => problem !== false);
}

export function describePlan({ plan, servers }: Report): string {
  const versions = [...new Set(servers.map(({ version }) => version))].join(", ");
  return (
    `${counted(plan.nodes, "node")} with ${counted(plan.services, "service")} each, ${plan.flipsPerSecond} flips/s, ` +
    `${plan.churnPerMinute} replaced/min, ${counted(plan.watchers, "watcher")}, ` +
    `on ${counted(servers.length, "server")} (Consul ${versions})`
  );
}

export function verdictOf({ problems, heldMs, interrupted }: Report): string[] {
  if (problems.length > 0) return problems.map((problem) => `Not held: ${problem}.`);
  const start = interrupted ? "Interrupted after" : "Held for";
  return [`${start} ${inSeconds(heldMs)}, with no false failures, ghosts or lost updates.`];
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
    latency("Event-loop lag", latencyMs.eventLoopLag),
  ];
  const gossip = `${rates.gossipBytesSentPerNodePerSecond} B/s out, ${rates.gossipBytesReceivedPerNodePerSecond} B/s in`;
  const figures = [
    ["Figure", "Value"],
    ["Held for", `${inSeconds(report.heldMs)} of ${formatDuration(report.plan.durationMs)}`],
    ["Flips", `${flips.made} of ${flips.asked}`],
    ["Nodes replaced", `${replacements.made} of ${replacements.asked}`],
    ["Heartbeats", `${rates.heartbeatsPerSecond}/s`],
    ["Catalog writes", `${rates.catalogWritesPerSecond}/s, ${report.catalogWrites} in the whole run`],
    ["Gossip per node", gossip],
    ["False failures", String(report.falseFailures)],
    ["Other members failed", String(report.otherFailures)],
    ["Ghosts", String(report.ghosts)],
    ["Lost updates", String(report.lostUpdates)],
    ["Errors", String(report.errors)],
    ["Generator", `${rates.cpuPercent}% of a core, ${Math.round(report.peakRssBytes / 1e6)} MB at most`],
  ];
  const errors = errorKinds.map(({ what, count, example }) => [String(count), what, example ?? ""]);
  const incidents = report.incidents.map(({ at, node, what }) => [at, node, what]);
  return [
    latencies,
    figures,
    [["Count", "Error", "First cause"], ...errors],
    [["When", "Node", "First faults"], ...incidents],
  ].filter((rows) => rows.length > 1);
}

export function progressLine(progress: Progress, plan: Plan): string {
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
    `${nodes}/${plan.nodes} nodes`,
    // Ahead of the rates, which a narrow terminal cuts off.
    ...(strained ? ["SATURATED"] : []),
    ...faults.filter(([count]) => count > 0).map(([count, noun]) => counted(count, noun)),
    `flip ${ms(sample?.flipP50Ms)}`,
    `${Math.round(sample?.catalogWritesPerSecond ?? 0)} writes/s`,
    `lag ${ms(sample?.lagMaxMs)}`,
    `cpu ${Math.round(sample?.cpuPercent ?? 0)}%`,
  ].join("  ");
}
