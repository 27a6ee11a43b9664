import { LATENCY_BOUNDS_MS, type Latencies, noLatencies } from "../../runtime/latencies.js";
import { CONSUL_VERSION, TSAGENT_VERSION } from "../../runtime/version.js";
import type { Figures } from "./figures.js";

/** No label holds a user's or a peer's text, so the number of series is fixed. */
export type Metric =
  | { type: "gauge" | "counter"; help: string; samples: { labels: Record<string, string>; value: number }[] }
  | { type: "histogram"; help: string; count: number; sum: number; buckets: { le: number; count: number }[] };

export type Metrics = Record<string, Metric>;

const MEMBER_STATUSES = ["alive", "leaving", "left", "failed"];
const CHECK_STATUSES = ["passing", "warning", "critical"];
const SYNC_STATES = ["synced", "pending", "deferred", "refused"];

export function describe(figures: Figures): Metrics {
  const { rpc } = figures;
  const { user, system } = process.cpuUsage();
  const latencies = new Map(figures.latencies);
  const versions = { version: TSAGENT_VERSION, consul_version: CONSUL_VERSION };
  return {
    tsagent_build_info: gauge("Always 1.", 1, versions),
    tsagent_ready: gauge("1 while the catalog reflects this node.", Number(figures.isReady)),
    tsagent_members: byKind("Members of the pool.", "status", MEMBER_STATUSES, figures.members),
    tsagent_gossip_health_score: gauge(
      "0 is healthy. It rises when we fall behind in gossip.",
      figures.healthScore,
    ),
    tsagent_servers: gauge("Servers that are alive.", figures.servers),
    tsagent_services: gauge("Services on this node.", figures.services),
    tsagent_checks: byKind("Checks on this node.", "status", CHECK_STATUSES, figures.checks),
    tsagent_sync_items: byKind("The node, its services and checks.", "state", SYNC_STATES, figures.syncItems),
    tsagent_watches: gauge("Shared blocking queries.", figures.watches),
    tsagent_rpc_blocking_queries: gauge("Blocking queries that wait for a server.", rpc.blockingQueries),
    tsagent_rpc_connections: gauge("Connections to servers.", rpc.connections),
    tsagent_rpc_streams: gauge("Open streams on those connections.", rpc.streams),
    tsagent_rpc_duration_seconds: histogram(
      "Calls to the servers, with their retries. Blocking queries are left out.",
      latencies.get("rpc"),
    ),
    tsagent_sync_duration_seconds: histogram(
      "From a change on this node until the servers accept it.",
      latencies.get("sync"),
    ),
    ...totalsOf(figures.totals),
    process_cpu_seconds_total: counter("CPU time of the process.", (user + system) / 1e6),
    process_resident_memory_bytes: gauge("Resident memory of the process.", process.memoryUsage.rss()),
    process_start_time_seconds: gauge(
      "When the process started, in Unix time.",
      Math.round(performance.timeOrigin / 1000),
    ),
    nodejs_heap_size_used_bytes: gauge("Heap in use by the agent's thread.", figures.heapUsedBytes),
  };
}

export function totalsOf(totals: Iterable<[string, number]>): Metrics {
  const metrics: Metrics = {};
  for (const [name, total] of totals)
    metrics[`tsagent_${name}_total`] = counter(`Total of ${name.replaceAll("_", " ")}.`, total);
  return metrics;
}

export function gauge(help: string, value: number, labels = {}): Metric {
  return { type: "gauge", help, samples: [{ labels, value }] };
}

export function histogram(help: string, { counts, sumMs }: Latencies = noLatencies()): Metric {
  let count = 0;
  const buckets = LATENCY_BOUNDS_MS.map((ms, bucket) => ({
    le: ms / 1000,
    count: (count += counts[bucket]!),
  }));
  return { type: "histogram", help, count: count + counts.at(-1)!, sum: sumMs / 1000, buckets };
}

function counter(help: string, value: number): Metric {
  return { type: "counter", help, samples: [{ labels: {}, value }] };
}

/** One sample for each of `kinds`, zeros included, so that a series does not vanish when all is well. */
function byKind(help: string, label: string, kinds: string[], counts: Record<string, number>): Metric {
  const samples = kinds.map((kind) => ({ labels: { [label]: kind }, value: counts[kind] ?? 0 }));
  return { type: "gauge", help, samples };
}
