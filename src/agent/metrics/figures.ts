import type { Latencies } from "../../runtime/latencies.js";
import type { Agent } from "../agent.js";

/** The bare numbers behind the metrics. Their names and texts are apart, so that only a reader loads those. */
export interface Figures {
  isReady: boolean;
  members: Record<string, number>;
  checks: Record<string, number>;
  syncItems: Record<string, number>;
  healthScore: number;
  servers: number;
  services: number;
  watches: number;
  rpc: { blockingQueries: number; connections: number; streams: number };
  heapUsedBytes: number;
  totals: [name: string, total: number][];
  latencies: [name: string, latencies: Latencies][];
}

export function figuresOf(agent: Agent): Figures {
  const { ready, node, services, checks, removals, servers } = agent.status();
  const { counters } = agent.context;
  return {
    isReady: ready,
    members: tally(agent.membership.members().map(({ status }) => status)),
    checks: tally(checks.map(({ status }) => status)),
    syncItems: tally([node, ...services, ...checks, ...removals].map(({ sync }) => sync.state)),
    healthScore: Number(agent.membership.stats().health_score),
    servers: servers.length,
    services: services.length,
    watches: agent.watches.size,
    rpc: agent.servers.rpc.stats(),
    heapUsedBytes: process.memoryUsage().heapUsed,
    totals: [...counters.entries()],
    latencies: [...counters.latencies()],
  };
}

function tally(kinds: string[]): Record<string, number> {
  const counts: Record<string, number> = {};
  for (const kind of kinds) counts[kind] = (counts[kind] ?? 0) + 1;
  return counts;
}
