import type { Metric as Registrable } from "prom-client";
import Registry from "prom-client/lib/registry.js";
import type { Metric, Metrics } from "./describe.js";

export const PROMETHEUS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8";

/** The registry is built for each scrape, so nothing is held between two, and the application's own is untouched. */
export function prometheusText(metrics: Metrics): Promise<string> {
  const registry = new Registry();
  for (const [name, metric] of Object.entries(metrics)) {
    const get = (): object => ({ name, help: metric.help, type: metric.type, values: linesOf(name, metric) });
    registry.registerMetric({ name, get } as unknown as Registrable);
  }
  return registry.metrics();
}

function linesOf(name: string, metric: Metric): object[] {
  if (metric.type !== "histogram") return metric.samples;
  const { buckets, sum, count } = metric;
  return [
    ...[...buckets, { le: "+Inf", count }].map(({ le, count }) => ({
      metricName: `${name}_bucket`,
      labels: { le },
      value: count,
    })),
    { metricName: `${name}_sum`, value: sum },
    { metricName: `${name}_count`, value: count },
  ];
}
