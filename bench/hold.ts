// Holds a load on real servers, or raises it in steps until something gives.
import { parseArgs } from "node:util";
import { Child } from "../scripts/lib/child.js";
import { describePlan, type Report, tablesOf, verdictOf } from "../src/load/report.js";
import { markdownTable, rounded } from "./lib/figures.js";
import { describeMachine, type LoadFlags, reportOf, startLoad } from "./lib/load.js";
import { agentArgs, CONSUL_BIN, newIp, type Server, startServers, until } from "./lib/peers.js";
import { cpuMs } from "./lib/usage.js";

const USAGE =
  "npm run bench:hold -- [--nodes N] [--services N] [--servers 3] [--go-clients 5] [--duration 10m] [--watchers N] [--chart PATH] [--ramp nodes|flips|churn]...";
const BASE = { nodes: 200, services: 5, churn: "10%", flips: 10, watchers: 10 };
/** Few enough nodes to leave the generator room, so that a ramp can reach the servers' limit. */
const SMALL = { ...BASE, nodes: 50, watchers: 5 };
/** Each ramp raises the flag that it is named after. */
const RAMPS: Record<string, LoadFlags> = {
  nodes: { ...BASE, "up-to": 1_500 },
  flips: { ...SMALL, flips: 100, step: 2, "up-to": 12_800 },
  churn: { ...SMALL, churn: 120, step: 2, "up-to": 3_840 },
};

interface Outcome {
  report: Report;
  /** Of one core, over the whole run. */
  serversCpuPercent: number;
  /** Times that a Go member had to defend itself, by the logs of them all. */
  refutations: number;
  /** What the Go members saw go wrong. This does not rest on the generator's own books. */
  objections: string[];
}

async function ask<Reply>({ ip }: Server, path: string): Promise<Reply> {
  return (await fetch(`http://${ip}:8500/v1/${path}`)).json() as Reply;
}

async function startPool(): Promise<{ servers: Server[]; members: Server[] }> {
  const servers = await startServers(Number(serverCount), {
    log_level: "info",
    telemetry: { prometheus_retention_time: "1m" },
  });
  const clients = Array.from({ length: Number(goClients) }, newIp).map((ip) => ({
    ip,
    child: new Child(CONSUL_BIN, agentArgs(ip, { retry_join: servers.map((server) => server.ip) })),
  }));
  const members = [...servers, ...clients];
  const listed = (): Promise<unknown[]> => ask(servers[0]!, "catalog/nodes");
  await until("the Go clients have joined", async () => (await listed()).length === members.length);
  return { servers, members };
}

/** Every load gets a new pool, so that none inherits another's departed members. */
async function measure(flags: LoadFlags): Promise<Outcome> {
  const { servers, members } = await startPool();
  const serversCpuMs = (): number => servers.reduce((sum, { child }) => sum + cpuMs(child.pid), 0);
  const linesLike = (pattern: RegExp): string[] =>
    members.flatMap(({ child }) => child.output.match(pattern) ?? []);
  try {
    const [startedAt, cpuBefore] = [performance.now(), serversCpuMs()];
    const report = await reportOf(startLoad(servers, flags, { readsServers: true }));
    const serversCpuPercent = (100 * (serversCpuMs() - cpuBefore)) / (performance.now() - startedAt);
    const listed = await ask<unknown[]>(servers[0]!, "catalog/nodes");
    const counts = {
      "members marked critical by the leader": linesLike(/failed, marking health critical/g).length,
      "failures of Go members": linesLike(/EventMemberFailed: node-/g).length,
      "leaders lost": linesLike(/cluster leadership lost/g).length,
      "nodes too many in the catalog": listed.length - members.length,
    };
    const objections = Object.entries(counts).flatMap(([what, count]) =>
      count === 0 ? [] : `${what}: ${count}`,
    );
    return {
      report,
      serversCpuPercent,
      objections,
      refutations: linesLike(/Refuting a (suspect|dead)/g).length,
    };
  } finally {
    await Promise.all(members.map(({ child }) => child.kill()));
  }
}

async function hold(flags: LoadFlags): Promise<void> {
  const { report, serversCpuPercent, refutations, objections } = await measure(flags);
  const all = tablesOf(report);
  all
    .find(([header]) => header![0] === "Figure")!
    .push(
      ["Servers", `${rounded(serversCpuPercent)}% of a core, all together`],
      ["Go members suspected", String(refutations)],
      ["Faults in the Go members' logs and catalog", objections.join("; ") || "none"],
    );
  const tables = all.map(([header, ...rows]) => markdownTable(header!, rows));
  console.log(
    [`${describePlan(report)}, with ${goClients} Go clients.`, ...tables, ...verdictOf(report)].join("\n\n"),
  );
  if (report.problems.length > 0 || (!report.limit && objections.length > 0)) process.exitCode = 1;
}

const { values } = parseArgs({
  options: {
    nodes: { type: "string" },
    servers: { type: "string", default: "3" },
    "go-clients": { type: "string", default: "5" },
    duration: { type: "string" },
    chart: { type: "string" },
    services: { type: "string" },
    watchers: { type: "string" },
    ramp: { type: "string", multiple: true },
  },
});
const { ramp: ramps, servers: serverCount, "go-clients": goClients, nodes, ...others } = values;
const flags = { ...others, ...(nodes !== undefined && { nodes: Number(nodes) }) };
const isCount = (text: string): boolean => /^\d+$/.test(text);
const hasCounts = [serverCount, goClients, nodes ?? "1"].every(isCount) && Number(serverCount) > 0;
if (
  !hasCounts ||
  ramps?.some((name) => !Object.hasOwn(RAMPS, name)) ||
  (ramps && ramps.length > 1 && flags.chart)
) {
  console.error(`Usage: ${USAGE}`);
  process.exit(2);
}

console.log(`${await describeMachine()}.\n`);
if (!ramps) await hold({ ...BASE, duration: "10m", ...flags });
for (const raised of ramps ?? [])
  await hold({ ...RAMPS[raised]!, "find-limit": raised, duration: "1m", ...flags });
