import type { Agent } from "../../agent/agent.js";
import { describe } from "../../agent/metrics/describe.js";
import { figuresOf } from "../../agent/metrics/figures.js";
import { PROMETHEUS_CONTENT_TYPE, prometheusText } from "../../agent/metrics/prometheus.js";
import type { Reply } from "../messages/reply.js";

export async function prometheusReply(agent: Agent): Promise<Reply> {
  const text = await prometheusText(describe(figuresOf(agent)));
  return { headers: { "Content-Type": PROMETHEUS_CONTENT_TYPE }, text };
}

/** Consul's JSON layout. Our counters and samples run from the start, where Consul's cover ten seconds. */
export function metricsJson(agent: Agent): object {
  const metrics = Object.entries(describe(figuresOf(agent)));
  const rows = (type: "gauge" | "counter", fields: (value: number) => object): object[] =>
    metrics.flatMap(([Name, metric]) =>
      metric.type === type
        ? metric.samples.map(({ labels, value }) => ({ Name, ...fields(value), Labels: labels }))
        : [],
    );
  const samples = metrics.flatMap(([Name, metric]) => {
    if (metric.type !== "histogram" || metric.count === 0) return [];
    return { Name, Count: metric.count, Sum: metric.sum, Mean: metric.sum / metric.count, Labels: {} };
  });
  const now = new Date(agent.context.clock.wallNow()).toISOString();
  return {
    Timestamp: `${now.slice(0, 10)} ${now.slice(11, 19)} +0000 UTC`,
    Gauges: rows("gauge", (Value) => ({ Value })),
    Points: [],
    Counters: rows("counter", (Sum) => ({ Count: Math.floor(Sum), Sum })),
    Samples: samples,
  };
}
