// Keeps the bytecode of every function that a short run of the CLI calls, so that no later start compiles them.
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Child } from "./lib/child.js";
import { ROOT } from "./lib/paths.js";

const HOST = "127.0.0.1";
const TIMEOUT_MS = 30_000;

const RUN_AND_SAVE = `
  const { load, saveCodeCache } = require("./bin/load.cjs");
  const { main, script } = load();
  process.on("exit", () => saveCodeCache(script));
  main(process.argv.slice(1));`;

async function freePorts(count: number): Promise<number[]> {
  const servers = Array.from({ length: count }, () => createServer().listen(0, HOST));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports;
}

/** The agent joins only itself, which runs both ends of a join. */
async function exercise(httpPort: number, gossipPort: number): Promise<void> {
  const put = (path: string, body?: object): Promise<Response> =>
    fetch(`http://${HOST}:${httpPort}/v1/agent/${path}`, { method: "PUT", body: JSON.stringify(body) });
  await put("service/register", { Name: "web", Port: 80, Check: { TTL: "1m" } });
  await put("check/pass/service:web");
  await put(`join/${HOST}:${gossipPort}`);
}

/** If the agent cannot start here, the cache holds less, and the CLI works all the same. */
export async function writeCodeCache(node = process.execPath): Promise<void> {
  const [http = 0, dns = 0, gossip = 0] = await freePorts(3).catch(() => []);
  const folder = mkdtempSync(join(tmpdir(), "tsagent-build-"));
  const file = join(folder, "config.json");
  const config = {
    node_name: "build",
    data_dir: folder,
    bind_addr: HOST,
    ports: { http, dns, serf_lan: gossip },
    service: { name: "build", port: 80 },
  };
  writeFileSync(file, JSON.stringify(config));
  const args = ["--input-type=commonjs", "--eval", RUN_AND_SAVE, "agent", "-config-file", file];
  const agent = new Child(node, args, { cwd: ROOT });
  const timer = setTimeout(() => agent.kill(), TIMEOUT_MS);
  agent.process.stdout.on("data", function whenRunning() {
    if (!agent.stdout.includes("agent running")) return;
    agent.process.stdout.off("data", whenRunning);
    exercise(http, gossip)
      .catch((error: unknown) => console.error(`The CLI will start a little slower: ${String(error)}`))
      .finally(() => agent.signal("SIGTERM"));
  });
  await agent.exited;
  clearTimeout(timer);
  rmSync(folder, { recursive: true, force: true });
}
