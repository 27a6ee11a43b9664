import * as os from "node:os";
import { repeat } from "../../runtime/clock.js";
import { agentRead, permission } from "../access.js";
import { stringifyJson } from "../messages/json.js";
import type { MonitorLevel } from "../options.js";
import { HttpError, type Reply } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import { readableStatus } from "../reports/status.js";
import type { Api, Route } from "../route.js";

const METRICS_INTERVAL_MS = 10_000;
/** What Prometheus sends when it scrapes. */
const ACCEPTS_PROMETHEUS = /application\/openmetrics-text|text\/plain; *version=0\./i;

const LEVELS = new Map<string, MonitorLevel>([
  ["trace", "debug"],
  ["debug", "debug"],
  ["info", "info"],
  ["warn", "warn"],
  ["err", "error"],
  ["error", "error"],
]);

async function metrics({ agent }: Api, request: ApiRequest): Promise<Reply> {
  const { metricsJson, prometheusReply } = await import("../reports/metrics.js");
  const scraped =
    request.text("format") === "prometheus" || ACCEPTS_PROMETHEUS.test(request.message.headers.accept ?? "");
  return scraped ? prometheusReply(agent) : { json: metricsJson(agent) };
}

async function metricsStream({ agent, feeds }: Api, request: ApiRequest): Promise<Reply> {
  const { metricsJson } = await import("../reports/metrics.js");
  return feeds.open(request, (write) => {
    const report = (): void => write(`${stringifyJson(metricsJson(agent), true)}\n`);
    report();
    return repeat(agent.context.clock, () => METRICS_INTERVAL_MS, report);
  });
}

function monitor({ hooks, feeds }: Api, request: ApiRequest): Reply {
  const named = request.text("loglevel") ?? "info";
  const level = LEVELS.get(named.toLowerCase());
  if (!level) throw new HttpError(400, `Unknown log level: ${named}`);
  if (!hooks.subscribeToLog)
    throw new HttpError(501, "This agent's log goes to the application that embeds it");
  return feeds.open(request, (write) =>
    hooks.subscribeToLog!({ level, json: request.has("logjson") }, write),
  );
}

/** The parts of Consul's answer that Node can tell, under the same names. */
function host({ agent }: Api): Reply {
  const total = os.totalmem();
  const available = os.freemem();
  const used = total - available;
  const json = {
    Memory: { total, available, used, usedPercent: (used / total) * 100 },
    CPU: os.cpus().map(({ model, speed }, cpu) => ({ cpu, modelName: model, mhz: speed })),
    Host: {
      hostname: os.hostname(),
      uptime: Math.floor(os.uptime()),
      os: os.platform(),
      kernelVersion: os.release(),
    },
    Disk: null,
    CollectionTime: BigInt(agent.context.clock.wallNow()) * 1_000_000n,
    Errors: null,
  };
  return { json };
}

/** Open to all, because container health checks send no token. Under ACLs, only a token can see the reason. */
async function ready(api: Api, request: ApiRequest): Promise<Reply> {
  const reason = api.agent.notReadyReason();
  if (reason === undefined) return { text: "ready\n" };
  const shown = api.agent.authorizer.enabled ? await readableReason(api, request).catch(() => {}) : reason;
  const why = shown ?? api.agent.enrolment?.publicReason;
  return { status: 503, text: why ? `not ready: ${why}\n` : "not ready\n" };
}

async function readableReason(api: Api, request: ApiRequest): Promise<string | undefined> {
  if (request.token === undefined) return undefined;
  await api.agent.authorizer.demand(request.token, agentRead(api));
  return (await readableStatus(api, request)).status.reason;
}

async function status(api: Api, request: ApiRequest): Promise<Reply> {
  const { status: json, headers } = await readableStatus(api, request);
  return { json, headers };
}

export const telemetryRoutes: Route[] = [
  { method: "GET", path: "/v1/agent/metrics", access: agentRead, handle: metrics },
  { method: "GET", path: "/v1/agent/metrics/stream", access: agentRead, handle: metricsStream },
  { method: "GET", path: "/v1/agent/monitor", access: agentRead, handle: monitor },
  { method: "GET", path: "/v1/agent/host", access: () => [permission("operator", "read")], handle: host },
  { method: "GET", path: "/v1/tsagent/status", access: agentRead, handle: status },
  { method: "GET", path: "/v1/tsagent/ready", access: "public", handle: ready },
  // For `wget --spider`, the usual health check in an image without curl.
  { method: "HEAD", path: "/v1/tsagent/ready", access: "public", handle: ready },
];
