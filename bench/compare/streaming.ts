// What it costs to follow and to read a service of 1,000 instances.
import { join } from "node:path";
import { run } from "../../scripts/lib/child.js";
import { openDns } from "../lib/dns-client.js";
import { HttpConnection, indexOf } from "../lib/http-client.js";
import { nameAt, newIp, type Server, until } from "../lib/peers.js";
import { cpuMs } from "../lib/usage.js";
import { CHANGES, registration, timeChanges } from "./changes.js";
import type { Results } from "./results.js";
import { Subject } from "./subject.js";

const INSTANCES = 1_000;
const READS = 40;
const PATH = "/v1/health/service/large";

/** What the kernel has counted on the agent's connections to the RPC port. */
async function bytesFromServer(ip: string): Promise<number> {
  const sockets = await run("ss", ["-Htin", "state", "established", "src", ip, "dport", "=", ":8300"]);
  return [...sockets.matchAll(/bytes_received:(\d+)/g)].reduce((sum, [, bytes]) => sum + Number(bytes), 0);
}

/** After one untimed pass. */
async function cpuPerCall(pids: number[], call: () => Promise<unknown>): Promise<number> {
  const total = (): number => pids.reduce((sum, pid) => sum + cpuMs(pid), 0);
  for (let done = 0; done < READS; done++) await call();
  const before = total();
  for (let done = 0; done < READS; done++) await call();
  return (total() - before) / READS;
}

async function timeLibrary(node: string, server: Server): Promise<number> {
  const bind = newIp();
  const options = JSON.stringify({ join: [server.ip], bind, node: nameAt(bind) });
  return Number(await run(node, [...process.execArgv, join(import.meta.dirname, "watching.ts"), options]));
}

export async function measureStreaming(server: Server, results: Results, rounds: number): Promise<void> {
  const writer = await HttpConnection.open(server.ip);
  for (let at = 0; at < INSTANCES; at++)
    await writer.request("PUT", "/v1/catalog/register", registration(at, "passing"));

  for (const side of results.turns(rounds)) {
    const subject = new Subject(side, server);
    const reader = await subject.connect();
    await until("the agent reaches the server", () => reader.request("GET", PATH));
    const both = [server.child.pid, subject.child.pid];
    results.add("largeLookup", side, await cpuPerCall(both, () => reader.request("GET", PATH)));

    let { head } = await reader.request("GET", PATH);
    const woken = async (): Promise<void> => {
      ({ head } = await reader.request("GET", `${PATH}?wait=10s&index=${indexOf(head)}`));
    };
    await timeChanges(writer, woken);
    const [bytes, cpu] = [await bytesFromServer(subject.ip), cpuMs(server.child.pid)];
    const wakeMs = await timeChanges(writer, woken);
    results.add("streamCpu", side, (cpuMs(server.child.pid) - cpu) / CHANGES);
    results.add("streamBytes", side, ((await bytesFromServer(subject.ip)) - bytes) / CHANGES);
    results.add("streamWake", side, wakeMs);

    const dns = await openDns(subject.ip, "large");
    results.add("largeDns", side, await cpuPerCall(both, dns.ask).finally(dns.close));
    reader.close();
    await subject.child.stop();
    results.add("streamLibrary", side, side === "go" ? wakeMs : await timeLibrary(side, server));
  }
  writer.close();
}
