// Keeps an agent busy in a pool under churn, and follows its heap. Usage: npm run bench:soak -- [--minutes 20]
import { Resolver } from "node:dns/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { Child } from "../scripts/lib/child.js";
import { TSAGENT_BIN } from "../scripts/lib/paths.js";
import { describePlan, verdictOf } from "../src/load/report.js";
import { markdownTable, median } from "./lib/figures.js";
import { type Heap, HEAP_PROBE, heapOf, retainedMb } from "./lib/heap.js";
import { HttpConnection } from "./lib/http-client.js";
import { describeMachine, reportOf, startLoad } from "./lib/load.js";
import { agentArgs, newIp, startServers, until } from "./lib/peers.js";

const SAMPLES = 40;
const SAMPLES_PER_ROW = 4;
const ROUND_MS = 200;
const SERVICES_HELD = 20;
/** The most that a flat heap grows from the third quarter of the run to the fourth. */
const FLAT_GROWTH = 0.01;
/** Only heap is measured, so a busy machine must not end the run. */
const POOL_LOAD = { nodes: 20, services: 3, churn: 30, flips: 5, "max-lag": "5s" };

const { values } = parseArgs({ options: { minutes: { type: "string", default: "20" } } });
const minutes = Number(values.minutes);
if (!(minutes >= 1)) {
  console.error("Usage: npm run bench:soak -- [--minutes 20]");
  process.exit(2);
}

/** One service comes under a new name and an old one goes. Each round also leaves a blocking query unanswered. */
async function exercise(ip: string, http: HttpConnection, dns: Resolver, round: number): Promise<void> {
  const name = `soak-${round}`;
  await http.request("PUT", "/v1/agent/service/register", { Name: name, Port: 80, Check: { TTL: "1m" } });
  await http.request("PUT", `/v1/agent/check/pass/service:${name}?note=${round}`);
  await http.request("GET", `/v1/health/service/${name}?cached`);
  await http.request("GET", "/v1/agent/members");
  await dns.resolve4("consul.service.consul");
  if (round >= SERVICES_HELD)
    await http.request("PUT", `/v1/agent/service/deregister/soak-${round - SERVICES_HELD}`);

  const impatient = await HttpConnection.open(ip);
  impatient.request("GET", `/v1/kv/${name}?index=999999999&wait=30s`).catch(() => {});
  await sleep(ROUND_MS);
  impatient.close();
}

/** Medians of quarters, because a single sample holds whatever was in flight. */
function growthOf(samples: Heap[]): number {
  const quarter = samples.length / 4;
  const level = (index: number): number =>
    median(samples.slice(index * quarter, (index + 1) * quarter).map(retainedMb));
  return level(3) / level(2) - 1;
}

const servers = await startServers(1);
const ip = newIp();
const agentConfig = { retry_join: [servers[0]!.ip], log_level: "error" };
const agent = new Child(process.execPath, [...HEAP_PROBE, TSAGENT_BIN, ...agentArgs(ip, agentConfig)]);
await until("the agent has joined", async () => (await fetch(`http://${ip}:8500/v1/status/leader`)).ok);
const generator = startLoad(
  servers,
  { ...POOL_LOAD, duration: `${minutes + 1}m` },
  { nodeFlags: HEAP_PROBE },
);
await until("the pool is under load", () => generator.stderr.includes("holding") || !generator.running);

const http = await HttpConnection.open(ip);
const dns = new Resolver();
dns.setServers([`${ip}:8600`]);
const startedAt = performance.now();
const ofAgent: Heap[] = [];
const ofGenerator: Heap[] = [];
let rounds = 0;
for (let taken = 1; taken <= SAMPLES; taken++) {
  while (performance.now() - startedAt < (taken * minutes * 60_000) / SAMPLES)
    await exercise(ip, http, dns, rounds++);
  if (!generator.running) throw new Error(verdictOf(await reportOf(generator)).join("\n"));
  ofAgent.push(await heapOf(agent));
  ofGenerator.push(await heapOf(generator));
}
http.close();
generator.signal("SIGINT");
const report = await reportOf(generator);
await agent.stop();
await servers[0]!.child.kill();

const rows = ofAgent.flatMap((sample, index) => {
  if ((index + 1) % SAMPLES_PER_ROW !== 0) return [];
  const memory = [
    sample.heapUsed / 1e6,
    sample.external / 1e6,
    sample.rss / 1e6,
    retainedMb(ofGenerator[index]!),
  ];
  const minute = Number((((index + 1) * minutes) / SAMPLES).toFixed(1));
  return [[String(minute), ...memory.map((mb) => mb.toFixed(2)), String(sample.handles)]];
});
const header = [
  "Minute",
  "Heap MB",
  "Buffers MB",
  "RSS MB",
  "Generator's heap and buffers MB",
  "Agent's timers and sockets",
];
console.log(`${await describeMachine()}.

The pool: ${describePlan(report)}. ${report.replacements.made} nodes came and went.
The agent: ${rounds} rounds of a registration, a heartbeat, a cached lookup, a DNS query, a deregistration and an abandoned blocking query.

${markdownTable(header, rows)}
`);
const percent = (growth: number): string => `${(growth * 100).toFixed(1)}%`;
const growth = growthOf(ofAgent);
const verdict = growth <= FLAT_GROWTH ? "flat" : "NOT flat";
console.log(`The agent's heap is ${verdict}: ${percent(growth)} from the third quarter to the fourth.`);
// It shows whether agents that have left are freed, but it also holds optimised code and a growing timeline.
console.log(`The generator's, in which those nodes ran: ${percent(growthOf(ofGenerator))}.`);
for (const { node, what } of report.incidents) console.log(`In the pool: ${node}: ${what}.`);
if (growth > FLAT_GROWTH) process.exitCode = 1;
