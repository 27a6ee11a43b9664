import { randomInt, randomUUID } from "node:crypto";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Child } from "../../scripts/lib/child.js";
import { removeAtExit } from "../../scripts/lib/janitor.js";
import { findConsul } from "../../scripts/lib/peers.js";

export const CONSUL_BIN = await findConsul();

// Behind a TLS proxy this makes every Node process parse a CA bundle before it runs a line, which Go's do not.
delete process.env.NODE_EXTRA_CA_CERTS;

/** Takes a /24 below the range that the tests use. A directory is the lock, so runs that share a machine never meet. */
function claimBlock(): string {
  for (;;) {
    const block = `127.${randomInt(64, 128)}.${randomInt(1, 256)}`;
    const lock = join(tmpdir(), `tsagent-${block}.lock`);
    // It gives no path for a directory that was there already.
    if (mkdirSync(lock, { recursive: true }) === undefined) continue;
    removeAtExit(lock);
    return block;
  }
}

let block = "";
let addressCount = 0;

/** A loopback address of its own, on which every default port is free. */
export function newIp(): string {
  const at = addressCount++ % 250;
  if (at === 0) block = claimBlock();
  return `${block}.${at + 1}`;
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
  const ids = ips.map(() => randomUUID());
  const servers = ips.map((ip, at) => ({
    ip,
    child: new Child(CONSUL_BIN, agentArgs(ip, { ...role, node_id: ids[at], ...config })),
  }));
  const exited = (): Server | undefined => servers.find(({ child }) => !child.running);
  await until("the servers have a leader", async () => {
    if (exited()) return true;
    const nodes = (await (await fetch(`http://${ips[0]}:8500/v1/catalog/nodes`)).json()) as { ID: string }[];
    // By ID, so that no other Consul at these addresses is taken for ours and put under load.
    return ids.every((id) => nodes.some(({ ID }) => ID === id));
  });
  if (exited()) throw new Error(`a server did not start:\n${exited()!.child.output.slice(-2000)}`);
  return servers;
}
