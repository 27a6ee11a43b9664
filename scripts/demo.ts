// Joins a throw-away Consul server on loopback, and shows what the server sees of a service's life.
// Then it runs three services that call each other, and kills a copy of one.
import { once } from "node:events";
import { mkdtempSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Child, run } from "./lib/child.js";
import { removeAtExit } from "./lib/janitor.js";
import { ROOT, TSAGENT_BIN } from "./lib/paths.js";
import { findConsul } from "./lib/peers.js";
import { Traffic } from "./lib/traffic.js";

const HOST = "127.0.0.1";
const NODE = "demo";
const TTL = "3s";
const CALLERS = 8;
const REQUESTS_A_STEP = 300;
const STEP_TIMEOUT_MS = 60_000;

const children: Child[] = [];

async function freePorts(count: number): Promise<number[]> {
  const listeners = Array.from({ length: count }, () => createServer().listen(0, HOST));
  await Promise.all(listeners.map((listener) => once(listener, "listening")));
  const ports = listeners.map((listener) => (listener.address() as AddressInfo).port);
  await Promise.all(listeners.map((listener) => once(listener.close(), "close")));
  return ports;
}

function start(command: string, args: string[], env?: Record<string, string>): Child {
  const child = new Child(command, args, { env });
  children.push(child);
  return child;
}

async function until(what: string, isDone: () => Promise<boolean>): Promise<void> {
  const deadline = performance.now() + STEP_TIMEOUT_MS;
  while (!(await isDone().catch(() => false))) {
    const hasCrashed = children.some((child) => child.process.exitCode);
    if (hasCrashed || performance.now() > deadline) throw new Error(`Gave up waiting until ${what}.`);
    await sleep(50);
  }
}

const indented = (text: string): string => text.trimEnd().replace(/^/gm, "   ");

async function demo(): Promise<void> {
  const consul = await findConsul();
  const [rpcPort, gossipPort, serverHttpPort, agentHttpPort] = await freePorts(4);
  const serverUrl = `http://${HOST}:${serverHttpPort}`;
  const askServer = async <T>(path: string): Promise<T> =>
    (await fetch(`${serverUrl}/v1/${path}`)).json() as T;
  const checks = (): Promise<{ CheckID: string; Status: string; Output: string }[]> =>
    askServer(`health/node/${NODE}`);
  const members = (): Promise<string> => run(consul, ["members", `-http-addr=${serverUrl}`]);
  const showChecksOnceWebIs = async (
    status: string,
    beforeEachLook?: () => Promise<unknown>,
  ): Promise<void> => {
    let seen: Awaited<ReturnType<typeof checks>> = [];
    await until(`web is ${status}`, async () => {
      await beforeEachLook?.();
      seen = await checks();
      return seen.some((check) => check.CheckID === "service:web" && check.Status === status);
    });
    for (const { CheckID, Status, Output } of seen)
      console.log(indented(`${CheckID.padEnd(13)}${Status.padEnd(10)}${Output}`));
  };

  const [version] = (await run(consul, ["version"])).split("\n");
  console.log(`1. Start a throw-away server: ${version}`);
  const folder = mkdtempSync(join(tmpdir(), "tsagent-demo-"));
  removeAtExit(folder);
  const config = {
    server: true,
    bootstrap: true,
    node_name: "server",
    data_dir: join(folder, "data"),
    bind_addr: HOST,
    ports: { server: rpcPort, serf_lan: gossipPort, http: serverHttpPort, serf_wan: -1, dns: -1 },
    performance: { raft_multiplier: 1 },
    disable_update_check: true,
  };
  writeFileSync(join(folder, "server.json"), JSON.stringify(config));
  start(consul, ["agent", `-config-file=${join(folder, "server.json")}`]);
  await until("the server leads", async () => (await askServer("status/leader")) !== "");

  const command = `join ${HOST}:${gossipPort} --node ${NODE} --service web:8080 --ttl ${TTL}`;
  const loopbackOnly = `--bind ${HOST} --serf-lan-port 0 --http-port ${agentHttpPort}`;
  console.log(`\n2. Join it: tsagent ${command}`);
  const agent = start(process.execPath, [TSAGENT_BIN, ...`${command} ${loopbackOnly}`.split(" ")]);
  await until("web is in the catalog", async () => (await checks()).length === 2);
  console.log(indented(await members()));

  const heartbeat = `http://${HOST}:${agentHttpPort}/v1/agent/check/pass/service:web?note=ready`;
  console.log(`\n3. Send heartbeats: curl -X PUT '${heartbeat}'`);
  await showChecksOnceWebIs("passing", () => fetch(heartbeat, { method: "PUT" }));

  console.log(`\n4. Send no more, and after ${TTL} the check lapses`);
  await showChecksOnceWebIs("critical");

  console.log("\n5. Stop the agent with SIGTERM");
  const { code } = await agent.stop();
  if (code !== 0) throw new Error(`tsagent exited with ${code}.`);
  await until(
    "the node is out of the catalog",
    async () => (await askServer(`catalog/node/${NODE}`)) === null,
  );
  const finalMembers = await members();
  console.log(indented(finalMembers));
  if (!new RegExp(`^${NODE} .* left `, "m").test(finalMembers)) throw new Error("The status is not left.");
  console.log(indented("It exited with 0, and the catalog no longer holds its node or its service."));

  await showKill(`${HOST}:${gossipPort}`, (service) => askServer(`health/service/${service}?passing`));
}

async function showKill(
  address: string,
  passing: (service: string) => Promise<{ Service: { Port: number } }[]>,
): Promise<void> {
  const startCopy = (service: string, copy: number): Child =>
    start(process.execPath, [join(ROOT, `examples/three-services/${service}.mjs`), address], {
      HOST,
      NODE_NAME: `${service}-${copy}`,
    });
  const copiesAre = (service: string, count: number): Promise<void> =>
    until(`${service} has ${count} passing`, async () => (await passing(service)).length === count);

  console.log("\n6. Run examples/three-services: shop calls orders, which calls two copies of stock");
  const victim = startCopy("stock", 1);
  startCopy("stock", 2);
  startCopy("orders", 1);
  startCopy("shop", 1);
  await copiesAre("stock", 2);
  await copiesAre("orders", 1);
  await copiesAre("shop", 1);
  const [shop] = await passing("shop");
  const traffic = new Traffic(() => fetch(`http://${HOST}:${shop!.Service.Port}/items/7`), CALLERS);
  const showMoreRequests = async (): Promise<void> => {
    const goal = traffic.answered + REQUESTS_A_STEP;
    await until("requests are answered", async () => traffic.answered >= goal || traffic.failures.length > 0);
    const shares = ["stock-1", "stock-2"].map((node) => `${traffic.answeredBy(node)} by ${node}`).join(", ");
    console.log(
      indented(`${traffic.answered} requests answered (${shares}), ${traffic.failures.length} failed`),
    );
  };
  try {
    await showMoreRequests();
    console.log("\n7. kill -9 stock-1, with requests in flight");
    const killedAt = performance.now();
    await victim.kill();
    await copiesAre("stock", 1);
    console.log(
      indented(`The server stopped listing it within ${Math.ceil(performance.now() - killedAt)} ms`),
    );
    await showMoreRequests();
  } finally {
    await traffic.stop();
  }
  if (traffic.failures.length > 0) throw new Error(`A request failed: ${traffic.failures[0]}`);
}

try {
  await demo();
} catch (error) {
  console.error([...children.map((child) => child.output), (error as Error).message].join("\n"));
  process.exitCode = 1;
} finally {
  await Promise.all(children.map((child) => child.kill()));
}
