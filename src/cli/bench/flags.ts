import { accessSync, constants, statSync } from "node:fs";
import { isIP } from "node:net";
import { dirname } from "node:path";
import { loadConfig } from "../../config/load.js";
import { LOAD_FIELDS, type Plan, type Search, stepsOf, type Target } from "../../load/plan.js";
import { canonicalIp, isUnspecified, parseHostPort } from "../../runtime/address.js";
import { messageOf } from "../../runtime/errors.js";
import { POOL_FLAGS, sourcesFromFlags, tokenFromEnvironment } from "../agent-flags.js";
import { type CommandLine, type CommandSpec, usageError } from "../command-line.js";

/** For each generator. A node costs its observer a watch, and so does each that has just left. */
const MAX_NODES = 2_000;
const MAX_GENERATORS = 100;
const MAX_SERVICES = 1_000;
const MAX_DISTINCT_SERVICES = 100_000;
const MAX_RATE = 100_000;
/** Of the servers' 100. The rest is for the observer, and for a real agent on the same machine. */
const NODES_PER_ADDRESS = 90;

/** Each of our nodes has its own of these. */
const IDENTITY_FLAGS = ["node", "node-id", "bind", "advertise", "serf-lan-port"];
const ACCESS_FLAGS = POOL_FLAGS.filter(({ name }) => !IDENTITY_FLAGS.includes(name));

export const BENCH_COMMAND: CommandSpec = {
  name: "bench",
  description:
    "Run many real agents in this process against a pool, and measure how its servers bear them. An address is " +
    "an IP or a DNS name, with an optional port (default: 8301). There is no default address. Exit status: 0 if " +
    "the load was held, 2 if something gave, 1 if it could not run.",
  operands: "[address...]",
  flags: [
    { name: "nodes", value: "count", help: "agents to run, over all generators (default: 10)" },
    { name: "services", value: "count", help: "services on each node (default: 1)" },
    {
      name: "distinct-services",
      value: "count",
      help: "services in the whole fleet (default: as on each node)",
    },
    { name: "heartbeat", value: "duration", help: "the time between a service's heartbeats (default: 5s)" },
    { name: "flips", value: "rate", help: "status changes a second, over all nodes (default: 5)" },
    { name: "churn", value: "rate", help: "nodes replaced a minute, as a number or as 10% (default: 0)" },
    { name: "crashes", value: "share", help: "replaced nodes that crash, such as 25% (default: 0%)" },
    {
      name: "deploy-every",
      value: "duration",
      help: "replace one service's nodes one by one (default: never)",
    },
    {
      name: "watchers",
      value: "count",
      help: "watches on the services, over all nodes (default: one for each)",
    },
    { name: "duration", value: "duration", help: "how long to hold the load once all are up (default: 30s)" },
    { name: "find-limit", value: "nodes|flips|churn", help: "raise this in steps until the objective fails" },
    {
      name: "max-flip",
      value: "duration",
      help: "the objective for 99% of flips to reach a watcher (default: 1s)",
    },
    {
      name: "max-join",
      value: "duration",
      help: "the objective for 99% of joins to be passing (default: 10s)",
    },
    { name: "step", value: "factor", help: "each step is this many times the last, up to 2 (default: 1.5)" },
    { name: "up-to", value: "load", help: "the highest step (default: 20 times the first)" },
    {
      name: "server-http",
      value: "url",
      repeatable: true,
      help: "a server's HTTP API, to chart its figures",
    },
    { name: "run", value: "name", help: "the name under which several generators meet" },
    { name: "generators", value: "count", help: "how many processes share that run (default: 1)" },
    { name: "json", value: "path", help: "also write the report as JSON; - prints it in place of the table" },
    { name: "chart", value: "path", help: "also draw the run, in an .svg or .html file" },
    { name: "join-rate", value: "rate", help: "nodes started a second at the beginning (default: 10)" },
    { name: "deadline", value: "duration", help: "a change that takes longer is lost (default: 30s)" },
    {
      name: "max-lag",
      value: "duration",
      help: "back off if our event loop runs this late (default: 250ms)",
    },
    { name: "bind", value: "ip", repeatable: true, help: "deal the nodes over these addresses" },
    { name: "nodes-per-address", value: "count", help: `the most on one (default: ${NODES_PER_ADDRESS})` },
    { name: "first-port", value: "port", help: "gossip on ports from this one up (default: any free ones)" },
    ...ACCESS_FLAGS,
  ],
  examples: [
    "tsagent bench 10.0.0.1 --nodes 50 --services 3 --flips 20",
    "tsagent bench consul.internal --config-file client.hcl --churn 10% --duration 10m --chart run.svg",
    "tsagent bench 10.0.0.1 --find-limit flips --nodes 80 --server-http http://10.0.0.1:8500",
  ],
};

function within(name: string, value: number, least: number, most: number, unit = ""): number {
  if (value >= least && value <= most) return value;
  throw usageError(`--${name} must be from ${least}${unit} to ${most}${unit}`);
}

export function planFromFlags(line: CommandLine): Plan {
  const count = (name: string, fallback: number, least: number, most: number): number =>
    within(name, line.integer(name) ?? fallback, least, most);
  const milliseconds = (name: string, fallback: number, least: number): number => {
    const ms = line.duration(name) ?? fallback;
    if (ms < least) throw usageError(`--${name} must be at least ${least}ms`);
    return ms;
  };
  const rate = (name: string, fallback: number, least: number, whole?: number): number => {
    const text = line.text(name) ?? String(fallback);
    const [, number, percent] = /^(\d*\.?\d+)(%?)$/.exec(text) ?? [];
    if (number === undefined || (percent && whole === undefined))
      throw usageError(`--${name}: expected a number such as 20 or 0.5, got ${JSON.stringify(text)}`);
    return within(name, percent ? (Number(number) * whole!) / 100 : Number(number), least, MAX_RATE);
  };

  const generators = count("generators", 1, 1, MAX_GENERATORS);
  const nodes = count("nodes", Math.max(10, generators), generators, MAX_NODES * generators);
  const services = count("services", 1, 1, MAX_SERVICES);
  const distinctServices = count(
    "distinct-services",
    services,
    services,
    Math.min(MAX_DISTINCT_SERVICES, nodes * services),
  );
  const watchers = line.integer("watchers") ?? Math.max(distinctServices, generators);
  if (watchers < 0 || watchers > nodes * distinctServices)
    throw usageError(
      `--watchers must be from 0 to ${nodes * distinctServices}, with every node watching every service`,
    );
  const crashes = line.text("crashes") ?? "0%";
  if (!/^(100|\d?\d(\.\d+)?)%$/.test(crashes))
    throw usageError(`--crashes: expected a share such as 25%, got ${JSON.stringify(crashes)}`);

  const searchFrom = (plan: Plan): Search | undefined => {
    const raises = line.text("find-limit");
    if (raises === undefined) {
      const stray = ["max-flip", "max-join", "step", "up-to"].find((name) => line.text(name) !== undefined);
      if (stray) throw usageError(`--${stray} goes with --find-limit`);
      return undefined;
    }
    if (raises !== "nodes" && raises !== "flips" && raises !== "churn")
      throw usageError(`--find-limit: expected nodes, flips or churn, got ${JSON.stringify(raises)}`);
    const first = plan[LOAD_FIELDS[raises]];
    if (first === 0)
      throw usageError(`--find-limit ${raises} starts from --${raises}, which must be above 0`);
    if (plan.watchers === 0 || plan.flipsPerSecond === 0)
      throw usageError(
        "--find-limit times flips on their way to watchers, so --flips and --watchers must be above 0",
      );
    const most = raises === "nodes" ? MAX_NODES * generators : MAX_RATE;
    return {
      raises,
      factor: within("step", rate("step", 1.5, 0), 1.05, 2),
      upTo: within("up-to", line.integer("up-to") ?? Math.min(most, Math.ceil(20 * first)), first, most),
      maxFlipMs: milliseconds("max-flip", 1_000, 1),
      maxJoinMs: milliseconds("max-join", 10_000, 1),
    };
  };

  const plan: Plan = {
    nodes,
    services,
    distinctServices,
    crashShare: parseFloat(crashes) / 100,
    deployEveryMs: line.text("deploy-every") === undefined ? 0 : milliseconds("deploy-every", 0, 1_000),
    generators,
    heartbeatMs: milliseconds("heartbeat", 5_000, 10),
    flipsPerSecond: rate("flips", 5, 0),
    churnPerMinute: rate("churn", 0, 0, nodes),
    watchers,
    durationMs: milliseconds("duration", 30_000, 1_000),
    joinsPerSecond: rate("join-rate", 10, 0.1),
    deadlineMs: milliseconds("deadline", 30_000, 1_000),
    maxLagMs: milliseconds("max-lag", 250, 1),
    nodesPerAddress: count("nodes-per-address", NODES_PER_ADDRESS, 1, MAX_NODES),
  };
  return { ...plan, search: searchFrom(plan) };
}

/** It becomes part of names, keys and filters. */
export function sharedRunFromFlags(line: CommandLine, { generators }: Plan): string | undefined {
  const name = line.text("run");
  if (name === undefined && generators > 1)
    throw usageError("--generators needs --run, the name under which they meet");
  if (name !== undefined && !/^[a-z\d][a-z\d-]{0,31}$/.test(name))
    throw usageError("--run takes up to 32 lower-case letters, digits and dashes");
  return name;
}

/** Only typed addresses are joined: those in a variable or a config file are for a real agent, and its real pool. */
export async function targetFromFlags(line: CommandLine, plan: Plan): Promise<Target> {
  const nodes = Math.ceil(stepsOf(plan).at(-1)!.nodes / plan.generators);
  const join = line.operands;
  if (join.length === 0)
    throw usageError("give the address of the pool to put under load, such as: tsagent bench 10.0.0.1");
  join.forEach(parseHostPort);
  const given = line.list("bind").map((ip) => {
    if (isIP(ip)) return canonicalIp(ip);
    throw usageError(`--bind: expected an IP of this machine, got ${JSON.stringify(ip)}`);
  });
  const firstPort = line.integer("first-port");
  if (firstPort !== undefined) within("first-port", firstPort, 1, 65535 - nodes);
  const { agent } = await loadConfig([...tokenFromEnvironment(), ...sourcesFromFlags(line, ACCESS_FLAGS)]);
  const bind = given.length === 0 && agent.bind ? [agent.bind] : [...new Set(given)];
  return { join, bind: bind.filter((ip) => !isUnspecified(ip)), firstPort, agent };
}

/** Checked before the run, so that a wrong path does not cost its results. */
export function outputsFromFlags(line: CommandLine): { json?: string; chart?: string } {
  const [json, chart] = [line.text("json"), line.text("chart")];
  if (chart !== undefined && !/\.(svg|html?)$/i.test(chart))
    throw usageError("--chart must end in .svg or .html");
  if (json !== undefined && json !== "-") demandWritable("json", json);
  if (chart !== undefined) demandWritable("chart", chart);
  return { json, chart };
}

function demandWritable(flag: string, path: string): void {
  try {
    const existing = statSync(path, { throwIfNoEntry: false });
    if (path === "" || existing?.isDirectory()) throw new Error("it is not a file");
    accessSync(existing ? path : dirname(path), constants.W_OK);
  } catch (error) {
    throw usageError(`--${flag}: cannot write ${JSON.stringify(path)}: ${messageOf(error)}`);
  }
}
