import { Counter, Gauge, Registry } from "prom-client";
import type { Agent } from "../../agent/agent.js";
import { CONSUL_VERSION, TSAGENT_VERSION } from "../../runtime/version.js";
import type { Reply } from "../messages/reply.js";

/** No label holds a user's or a peer's text, so the number of series is fixed. */
interface Metric {
  name: string;
  help: string;
  samples: { labels: Record<string, string>; value: number }[];
}

const single = (name: string, help: string, value: number, labels = {}): Metric => ({
  name,
  help,
  samples: [{ labels, value }],
});

/** One sample for each of `kinds`, zeros included, so that a series does not vanish when all is well. */
function tally(name: string, help: string, label: string, kinds: string[], found: string[]): Metric {
  const samples = kinds.map((kind) => ({
    labels: { [label]: kind },
    value: found.filter((each) => each === kind).length,
  }));
  return { name, help, samples };
}

function gaugesOf(agent: Agent): Metric[] {
  const { ready, node, services, checks, removals, servers } = agent.status();
  const rpc = agent.servers.rpc.stats();
  const memory = process.memoryUsage();
  const memberStatuses = agent.membership.members().map(({ status }) => status);
  const checkStatuses = checks.map(({ status }) => status);
  const syncStates = [node, ...services, ...checks, ...removals].map(({ sync }) => sync.state);
  const versions = { version: TSAGENT_VERSION, consul_version: CONSUL_VERSION };
  return [
    single("tsagent_build_info", "Always 1.", 1, versions),
    single("tsagent_ready", "1 while the catalog reflects this node.", Number(ready)),
    tally(
      "tsagent_members",
      "Members of the pool.",
      "status",
      ["alive", "leaving", "left", "failed"],
      memberStatuses,
    ),
    single(
      "tsagent_gossip_health_score",
      "0 is healthy. It rises when we fall behind in gossip.",
      Number(agent.membership.stats().health_score),
    ),
    single("tsagent_servers", "Servers that are alive.", servers.length),
    single("tsagent_services", "Services on this node.", services.length),
    tally(
      "tsagent_checks",
      "Checks on this node.",
      "status",
      ["passing", "warning", "critical"],
      checkStatuses,
    ),
    tally(
      "tsagent_sync_items",
      "The node, its services and checks.",
      "state",
      ["synced", "pending", "deferred", "refused"],
      syncStates,
    ),
    single("tsagent_watches", "Shared blocking queries.", agent.watches.size),
    single("tsagent_rpc_blocking_queries", "Blocking queries that wait for a server.", rpc.blockingQueries),
    single("tsagent_rpc_connections", "Connections to servers.", rpc.connections),
    single("tsagent_rpc_streams", "Open streams on those connections.", rpc.streams),
    single("process_resident_memory_bytes", "Resident memory of the process.", memory.rss),
    single(
      "process_start_time_seconds",
      "When the process started, in Unix time.",
      Math.round(performance.timeOrigin / 1000),
    ),
    single("nodejs_heap_size_used_bytes", "Heap in use by the agent's thread.", memory.heapUsed),
  ];
}

function countersOf(agent: Agent): Metric[] {
  const { user, system } = process.cpuUsage();
  return [
    ...[...agent.context.counters.entries()].map(([name, total]) =>
      single(`tsagent_${name}_total`, `Total of ${name.replaceAll("_", " ")}.`, total),
    ),
    single("process_cpu_seconds_total", "CPU time of the process.", (user + system) / 1e6),
  ];
}

/** Built for each scrape, so nothing is held between two, and the application's own registry is untouched. */
export async function prometheusReply(agent: Agent): Promise<Reply> {
  const registry = new Registry();
  const add = (Kind: typeof Gauge | typeof Counter, { name, help, samples }: Metric): void => {
    const metric = new Kind({
      name,
      help,
      labelNames: Object.keys(samples[0]!.labels),
      registers: [registry],
    });
    for (const { labels, value } of samples) metric.inc(labels, value);
  };
  for (const metric of gaugesOf(agent)) add(Gauge, metric);
  for (const metric of countersOf(agent)) add(Counter, metric);
  return { headers: { "Content-Type": registry.contentType }, text: await registry.metrics() };
}

/** Consul's JSON layout. Our counters run from the start, where Consul's cover ten seconds. */
export function metricsJson(agent: Agent): object {
  const rows = (metrics: Metric[], fields: (value: number) => object): object[] =>
    metrics.flatMap(({ name, samples }) =>
      samples.map(({ labels, value }) => ({ Name: name, ...fields(value), Labels: labels })),
    );
  const now = new Date(agent.context.clock.wallNow()).toISOString();
  return {
    Timestamp: `${now.slice(0, 10)} ${now.slice(11, 19)} +0000 UTC`,
    Gauges: rows(gaugesOf(agent), (Value) => ({ Value })),
    Points: [],
    Counters: rows(countersOf(agent), (Sum) => ({ Count: Math.floor(Sum), Sum })),
    Samples: [],
  };
}
