// What one generator measures, and how the parts of several become one report. A lone generator has one part.
import type { ErrorKind } from "./error-tally.js";
import { type EncodedLatency, mergeLatencies } from "./latency.js";
import { type Incident, MAX_INCIDENTS } from "./ledger.js";
import {
  type Faults,
  type Latencies,
  type Outcome,
  type Phase,
  type Rates,
  round,
  type Sample,
} from "./report.js";
import { highestOf, type ServerFigures } from "./server-stats.js";

export interface SamplePart {
  seconds: number;
  phase: Phase;
  nodes: number;
  faults: number;
  leaderChanges: number;
  rates: Rates;
  servers: ServerFigures;
  flips: EncodedLatency;
  joins: EncodedLatency;
  leaves: EncodedLatency;
  lag: EncodedLatency;
}

export interface OutcomePart extends Omit<Outcome, "latencyMs"> {
  latencies: Record<keyof Latencies, EncodedLatency>;
}

export interface RunPart {
  startedAt: string;
  servers: { name: string; version: string }[];
  interrupted: boolean;
  whole: OutcomePart;
  steps: OutcomePart[];
  catalogWrites: number;
  peakRssBytes: number;
  errorKinds: ErrorKind[];
  incidents: Incident[];
  leftBehind: string[] | null;
  timeline: SamplePart[];
}

export const sumOf = <Part>(parts: Part[], of: (part: Part) => number): number =>
  parts.reduce((sum, part) => sum + of(part), 0);
export const mostOf = <Part>(parts: Part[], of: (part: Part) => number): number =>
  Math.max(0, ...parts.map(of));

function mergeRates(all: Rates[]): Rates {
  const total = (key: keyof Rates): number => round(sumOf(all, (rates) => rates[key]));
  const mean = (key: keyof Rates): number => round(total(key) / all.length);
  return {
    catalogWritesPerSecond: total("catalogWritesPerSecond"),
    heartbeatsPerSecond: total("heartbeatsPerSecond"),
    gossipBytesSentPerNodePerSecond: mean("gossipBytesSentPerNodePerSecond"),
    gossipBytesReceivedPerNodePerSecond: mean("gossipBytesReceivedPerNodePerSecond"),
    cpuPercent: mostOf(all, (rates) => rates.cpuPercent),
  };
}

export function mergeOutcomes(parts: OutcomePart[]): Outcome {
  const total = (key: keyof Faults | "deployed"): number => sumOf(parts, (part) => part[key]);
  const attempts = (key: "flips" | "replacements"): Outcome["flips"] => ({
    asked: sumOf(parts, (part) => part[key].asked),
    made: sumOf(parts, (part) => part[key].made),
  });
  const latency = (key: keyof Latencies): Latencies[typeof key] =>
    mergeLatencies(parts.map((part) => part.latencies[key]));
  return {
    heldMs: Math.min(...parts.map((part) => part.heldMs)),
    latencyMs: {
      joinToPassing: latency("joinToPassing"),
      flipToWatcher: latency("flipToWatcher"),
      leaveToGone: latency("leaveToGone"),
      crashToFailed: latency("crashToFailed"),
      eventLoopLag: latency("eventLoopLag"),
    },
    flips: attempts("flips"),
    replacements: attempts("replacements"),
    deployed: total("deployed"),
    rates: mergeRates(parts.map((part) => part.rates)),
    falseFailures: total("falseFailures"),
    ghosts: total("ghosts"),
    lostUpdates: total("lostUpdates"),
    errors: total("errors"),
    // Every generator sees the same of these.
    otherFailures: mostOf(parts, (part) => part.otherFailures),
    leaderChanges: mostOf(parts, (part) => part.leaderChanges),
    lateSeconds: mostOf(parts, (part) => part.lateSeconds),
    serverFigures: highestOf(parts.map((part) => part.serverFigures)),
    stoppedBecause: [...new Set(parts.flatMap((part) => part.stoppedBecause ?? []))].join("; ") || null,
  };
}

export function mergeSamples(parts: SamplePart[]): Sample {
  const flips = mergeLatencies(parts.map((part) => part.flips));
  const slowest = (key: "joins" | "leaves" | "lag"): number | null =>
    mergeLatencies(parts.map((part) => part[key])).max;
  return {
    seconds: parts[0]!.seconds,
    phase: parts[0]!.phase,
    nodes: sumOf(parts, (part) => part.nodes),
    faults: sumOf(parts, (part) => part.faults),
    leaderChanges: mostOf(parts, (part) => part.leaderChanges),
    ...mergeRates(parts.map((part) => part.rates)),
    ...highestOf(parts.map((part) => part.servers)),
    flipP50Ms: flips.p50,
    flipMaxMs: flips.max,
    joinMaxMs: slowest("joins"),
    leaveMaxMs: slowest("leaves"),
    lagMaxMs: slowest("lag"),
  };
}

/** The generators start together, so each sample of the longest timeline takes the others' that fall near it. */
export function mergeTimelines(timelines: SamplePart[][]): Sample[] {
  const [longest = [], ...others] = timelines.toSorted((a, b) => b.length - a.length);
  return longest.map((sample, at) => {
    const reach = (sample.seconds - (longest[at - 1]?.seconds ?? 0)) / 2;
    const near = others.flatMap(
      (timeline) => timeline.find(({ seconds }) => Math.abs(seconds - sample.seconds) <= reach) ?? [],
    );
    return mergeSamples([sample, ...near]);
  });
}

export function mergeErrorKinds(parts: RunPart[]): ErrorKind[] {
  const kinds = new Map<string, ErrorKind>();
  for (const kind of parts.flatMap((part) => part.errorKinds)) {
    const known = kinds.get(kind.what);
    kinds.set(kind.what, known ? { ...known, count: known.count + kind.count } : kind);
  }
  return [...kinds.values()].sort((a, b) => b.count - a.count);
}

export function mergeIncidents(parts: RunPart[]): Incident[] {
  const all = parts.flatMap((part) => part.incidents);
  return all.sort((a, b) => a.at.localeCompare(b.at)).slice(0, MAX_INCIDENTS);
}
