// Measures tsagent and Consul's client side by side. Usage: npm run bench -- [--rounds N] [--node PATH]... [group...]
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { writeCodeCache } from "../../scripts/code-cache.js";
import { run } from "../../scripts/lib/child.js";
import { describeMachine } from "../lib/load.js";
import { CONSUL_BIN, type Server, startServers } from "../lib/peers.js";
import { measureFetch } from "./fetch.js";
import { measureFootprint } from "./footprint.js";
import { measureKill, measureStartAndStop } from "./lifecycle.js";
import { measureRequests } from "./requests.js";
import { Results, type Row, type Side } from "./results.js";
import { measureStreaming } from "./streaming.js";

type Measure = (server: Server, results: Results, rounds: number) => Promise<void>;

/** Each group has a fresh server, which both clients share. */
const withServer = (measure: Measure) => async (results: Results, rounds: number) => {
  const server = (await startServers(1, { performance: { raft_multiplier: 1 } }))[0]!;
  await measure(server, results, rounds).finally(() => server.child.kill());
};

async function measurePool(results: Results): Promise<void> {
  if (process.getuid?.() !== 0)
    return console.error("The pool group needs root, for a network namespace and nftables.");
  const command = ["--net", process.execPath, ...process.execArgv, join(import.meta.dirname, "pool.ts")];
  const samples = JSON.parse(
    await run("unshare", [...command, ...results.nodes], { env: { CONSUL_BIN } }),
  ) as [Row, Side, number][];
  for (const sample of samples) results.add(...sample);
}

const GROUPS: Record<string, (results: Results, rounds: number) => Promise<void>> = {
  lifecycle: withServer(measureStartAndStop),
  requests: withServer(measureRequests),
  fetch: withServer(measureFetch),
  streaming: withServer(measureStreaming),
  footprint: withServer(measureFootprint),
  kill: withServer(measureKill),
  pool: measurePool,
};

const { values, positionals } = parseArgs({
  options: {
    rounds: { type: "string", default: "7" },
    node: { type: "string", multiple: true, default: [] },
  },
  allowPositionals: true,
});
const rounds = Number(values.rounds);
const chosen = positionals.length > 0 ? positionals : Object.keys(GROUPS);
if (!Number.isInteger(rounds) || rounds < 1 || !chosen.every((name) => Object.hasOwn(GROUPS, name))) {
  console.error(
    `Usage: npm run bench -- [--rounds N] [--node PATH]... [${Object.keys(GROUPS).join(" | ")}]...`,
  );
  process.exit(2);
}

const results = new Results([process.execPath, ...values.node.map((path) => resolve(path))]);
// Each Node gets the bytecode that installing with it would make.
for (const node of results.nodes.slice(1)) await writeCodeCache(node);
for (const name of chosen) {
  console.error(`Measuring: ${name}`);
  await GROUPS[name]!(results, rounds);
}
console.log(`${await describeMachine()}; ${rounds} rounds.\n\n${await results.table()}`);
