import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  BENCH_COMMAND,
  outputsFromFlags,
  planFromFlags,
  targetFromFlags,
} from "../../src/cli/bench/flags.js";
import { parseCommandLine } from "../../src/cli/command-line.js";
import { agentOptions, newNames, roleOf, shareOf, sourceAddresses, stepsOf } from "../../src/load/plan.js";
import { tempDir } from "../support/temp.js";

async function read(flags: string, env = {}) {
  const line = parseCommandLine(BENCH_COMMAND, flags.split(" ").filter(Boolean), env);
  const plan = planFromFlags(line);
  return { plan, target: await targetFromFlags(line, plan), ...outputsFromFlags(line) };
}

function realAgentConfig() {
  const path = join(tempDir(), "client.json");
  const config = {
    node_name: "web-1",
    node_id: "6a1f0c52-3b7e-4d19-9c84-5e2d7f10ab36",
    data_dir: "/var/lib/consul",
    retry_join: ["127.0.0.9"],
    advertise_addr: "127.0.0.8",
    node_meta: { role: "web" },
    service: { name: "web", port: 80 },
    datacenter: "east",
    acl: { tokens: { default: "secret" } },
  };
  writeFileSync(path, JSON.stringify(config));
  return path;
}

test("churn can be a share of the nodes, and each service has a watcher by default", async () => {
  const { plan } = await read("127.0.0.1 --nodes 200 --services 5 --churn 10% --flips 0.5 --duration 10m");
  expect(plan).toMatchObject({ churnPerMinute: 20, flipsPerSecond: 0.5, watchers: 5, durationMs: 600_000 });
});

test("no variable and no config file can supply the target", async () => {
  await expect(read(`--config-file ${realAgentConfig()}`, { TSAGENT_JOIN: "127.0.0.9" })).rejects.toThrow(
    "give the address of the pool",
  );
});

test("a real agent's config lends its way in, and nothing of its identity or services", async () => {
  const { target } = await read(`127.0.0.1 --config-file ${realAgentConfig()}`);
  const options = agentOptions(target, {});
  expect(options).toMatchObject({
    datacenter: "east",
    acl: { tokens: { default: "secret" } },
    join: ["127.0.0.1"],
  });
  expect(JSON.stringify(options)).not.toMatch(/web|6a1f|\/var|127\.0\.0\.[89]/);
});

test.each([
  ["--nodes 0", "--nodes must be from 1 to 2000"],
  ["--nodes many", "--nodes: expected a whole number"],
  ["--flips 10%", "--flips: expected a number"],
  ["--churn=-1", "--churn: expected a number"],
  ["--join-rate 0", "--join-rate must be from 0.1"],
  ["--nodes 2 --services 3 --watchers 7", "--watchers must be from 0 to 6"],
  ["--duration 10", "--duration"],
  ["--heartbeat 0s", "--heartbeat must be at least 10ms"],
  ["--find-limit speed", "expected nodes, flips or churn"],
  ["--find-limit churn", "starts from --churn, which must be above 0"],
  ["--find-limit flips --step 10", "--step must be from 1.05 to 2"],
  ["--max-flip 1s", "--max-flip goes with --find-limit"],
  ["--crashes 0.5", "--crashes: expected a share"],
  ["--bind eth0", "--bind: expected an IP"],
  ["--first-port 65530", "--first-port must be from 1 to 65525"],
  ["--node web-1", "unknown flag --node"],
  ["--chart run.png", "--chart must end in .svg or .html"],
  ["--chart /no/such/folder/run.svg", "--chart: cannot write"],
  ["--json /", "it is not a file"],
  ["http://127.0.0.1", "with no scheme"],
])("%s is refused before anything starts", async (flags, message) => {
  await expect(read(`127.0.0.1 ${flags}`)).rejects.toThrow(message);
});

test("nodes spread over loopback unasked, and elsewhere the limit is explained", () => {
  const plan = { nodes: 200, nodesPerAddress: 90 };
  expect(sourceAddresses(plan, ["127.0.0.255"])).toEqual(["127.0.0.255", "127.0.1.0", "127.0.1.1"]);
  expect(sourceAddresses({ ...plan, nodes: 90 }, ["192.0.2.1"])).toEqual(["192.0.2.1"]);
  expect(() => sourceAddresses(plan, ["192.0.2.1", "192.0.2.2"])).toThrow(
    /need 3 source addresses, and have 2.*rpc_max_conns_per_client/,
  );
});

test.each([0, 1, 5, 11, 24])("%i watchers are as many different queries", (watchers) => {
  const plan = { nodes: 6, services: 4, distinctServices: 4, generators: 1, watchers };
  const pairs = [0, 1, 2, 3, 4, 5].flatMap((slot) =>
    roleOf(slot, 0, plan).watches.map((service) => [slot, service]),
  );
  expect(new Set(pairs.map(String)).size).toBe(watchers);
  expect(pairs).toHaveLength(watchers);
});

test.each([1, 2, 6])("with one watcher for each service, %i nodes leave none unwatched", (nodes) => {
  const watched = Array.from(
    { length: nodes },
    (_, slot) =>
      roleOf(slot, 0, { nodes, services: 4, distinctServices: 4, generators: 1, watchers: 4 }).watches,
  );
  expect(watched.flat().sort()).toEqual([0, 1, 2, 3]);
});

test("each run has a name of its own", () => {
  expect(newNames().run).toMatch(/^tsagent-bench-[0-9a-f]{8}$/);
  expect(newNames().run).not.toBe(newNames().run);
  expect(newNames("shared")).toEqual({
    run: "tsagent-bench-shared",
    generator: expect.stringMatching(/-shared-[0-9a-f]{8}$/),
  });
});

test("a larger fleet is as busy for each node, and its steps end at the ceiling", async () => {
  const { plan } = await read("127.0.0.1 --find-limit nodes --nodes 100 --flips 10 --churn 10% --up-to 300");
  expect(stepsOf(plan).map(Object.values)).toEqual([
    [100, 10, 10],
    [150, 15, 15],
    [225, 22.5, 22.5],
    [300, 30, 30],
  ]);
});

test("generators share out every node and every service", async () => {
  const { plan } = await read("127.0.0.1 --generators 3 --nodes 10 --services 2 --distinct-services 12");
  const shares = [0, 1, 2].map((seat) => shareOf(plan, seat, 3).nodes);
  const roles = shares.flatMap((nodes, seat) =>
    Array.from({ length: nodes }, (_, slot) => roleOf(slot, seat, plan)),
  );
  expect(shares).toEqual([4, 3, 3]);
  expect(new Set(roles.flatMap(({ offers }) => offers)).size).toBe(12);
  expect(roles.flatMap(({ watches }) => watches)).toHaveLength(12);
});

test("a node that watches over a stream takes two of an address's connections", () => {
  expect(sourceAddresses({ nodes: 90, streams: 90, nodesPerAddress: 90 }, ["127.0.0.1"])).toHaveLength(2);
});
