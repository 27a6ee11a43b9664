// What it costs to follow and to read a service of 1,000 instances.
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "../../scripts/lib/child.js";
import type { startAgent } from "../../src/index.js";
import { openDns } from "../lib/dns-client.js";
import { median } from "../lib/figures.js";
import { HttpConnection, indexOf } from "../lib/http-client.js";
import { nameAt, newIp, type Server, until } from "../lib/peers.js";
import { cpuMs } from "../lib/usage.js";
import type { Results } from "./results.js";
import { Subject, turns } from "./subject.js";

const INSTANCES = 1_000;
const CHANGES = 60;
const READS = 40;
/** Lets a watcher block again before the next change. */
const PAUSE_MS = 30;
const PATH = "/v1/health/service/large";

function registration(at: number, Status: string): object {
  const Service = { ID: "large", Service: "large", Port: 8080, Tags: ["v1"] };
  const Check = { CheckID: "service:large", Name: "ready", ServiceID: "large", Status };
  return { Node: `large-${at}`, Address: `127.9.${at >> 8}.${at & 0xff}`, Service, Check };
}

/** Makes each change, and gives the median time from sending it to `woken`. The status has flipped back at the end. */
async function timeChanges(writer: HttpConnection, woken: () => Promise<unknown>): Promise<number> {
  const samples: number[] = [];
  for (let change = 0; change < CHANGES; change++) {
    const waking = woken().then(() => performance.now());
    await sleep(PAUSE_MS);
    const sentAt = performance.now();
    await writer.request("PUT", "/v1/catalog/register", registration(0, change % 2 ? "passing" : "critical"));
    samples.push((await waking) - sentAt);
  }
  return median(samples);
}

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

async function timeLibrary(server: Server, writer: HttpConnection): Promise<number> {
  const library = (await import(new URL("../../dist/index.js", import.meta.url).href)) as {
    startAgent: typeof startAgent;
  };
  const bind = newIp();
  const agent = await library.startAgent({ join: [server.ip], bind, node: nameAt(bind) });
  const watch = agent.watch("large");
  await watch.next();
  await timeChanges(writer, () => watch.next());
  return timeChanges(writer, () => watch.next()).finally(() => agent.leave());
}

export async function measureStreaming(server: Server, results: Results, rounds: number): Promise<void> {
  const writer = await HttpConnection.open(server.ip);
  for (let at = 0; at < INSTANCES; at++)
    await writer.request("PUT", "/v1/catalog/register", registration(at, "passing"));

  for (const side of turns(rounds)) {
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
    results.add("streamLibrary", side, side === "go" ? wakeMs : await timeLibrary(server, writer));
  }
  writer.close();
}
