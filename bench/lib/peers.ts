import { randomInt } from "node:crypto";
import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Child } from "../../scripts/lib/child.js";
import { removeAtExit } from "../../scripts/lib/janitor.js";
import { findConsul } from "../../scripts/lib/peers.js";

export const CONSUL_BIN = await findConsul();

// Behind a TLS proxy this makes every Node process parse a CA bundle before it runs a line, which Go's do not.
delete process.env.NODE_EXTRA_CA_CERTS;

/** Below the range that the tests use. */
const BLOCK = `127.${randomInt(64, 128)}`;
let addressCount = 0;

/** A loopback address of its own, on which every default port is free. */
export function newIp(): string {
  const at = addressCount++;
  return `${BLOCK}.${Math.floor(at / 250)}.${(at % 250) + 1}`;
}

const scratch = mkdtempSync(join(tmpdir(), "tsagent-bench-"));
removeAtExit(scratch);

export function newFolder(): string {
  return mkdtempSync(join(scratch, "run-"));
}

/** The arguments that start either agent on `ip`, with a data directory. */
export function agentArgs(ip: string, config: object): string[] {
  const folder = newFolder();
  const file = join(folder, "config.json");
  const defaults = { node_name: nameAt(ip), bind_addr: ip, client_addr: ip, data_dir: join(folder, "data") };
  writeFileSync(file, JSON.stringify({ ...defaults, disable_update_check: true, ...config }));
  return ["agent", `-config-file=${file}`];
}

export function nameAt(ip: string): string {
  return `node-${ip.replaceAll(".", "-")}`;
}

/** Repeats `isDone` until it is true. A throw counts as false until the time is up. */
export async function until(
  what: string,
  isDone: () => unknown,
  intervalMs = 20,
  timeoutMs = 120_000,
): Promise<void> {
  const deadline = performance.now() + timeoutMs;
  let cause: unknown;
  while (performance.now() < deadline) {
    try {
      if (await isDone()) return;
    } catch (error) {
      cause = error;
    }
    await sleep(intervalMs);
  }
  throw new Error(`gave up waiting until ${what}`, { cause });
}

export interface Server {
  ip: string;
  child: Child;
}

/** A real cluster on loopback, with Consul's own gossip timers. Resolves once it has a leader. */
export async function startServers(count: number, config: object = {}): Promise<Server[]> {
  const ips = Array.from({ length: count }, newIp);
  const role = {
    server: true,
    bootstrap_expect: count,
    retry_join: ips,
    retry_interval: "250ms",
    log_level: "warn",
  };
  const servers = ips.map((ip) => ({
    ip,
    child: new Child(CONSUL_BIN, agentArgs(ip, { ...role, ...config })),
  }));
  await until("the servers have a leader", async () => {
    const nodes = (await (await fetch(`http://${ips[0]}:8500/v1/catalog/nodes`)).json()) as unknown[];
    return nodes.length >= count;
  });
  return servers;
}
