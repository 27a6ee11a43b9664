import { setTimeout as sleep } from "node:timers/promises";
import { openDns } from "../lib/dns-client.js";
import { median } from "../lib/figures.js";
import { HttpConnection, indexOf } from "../lib/http-client.js";
import type { Server } from "../lib/peers.js";
import { memoryOf } from "../lib/usage.js";
import { runEmbedded } from "./footprint.js";
import type { Results } from "./results.js";
import { seenOnServer, seenPassing, Subject } from "./subject.js";

const REQUESTS = 2_000;
const FLIPS = 100;
const REGISTRATIONS = 500;

/** Each turn gets a fresh agent, and each kind of request one untimed pass first. */
export async function measureRequests(server: Server, results: Results, rounds: number): Promise<void> {
  for (const [turn, side] of results.turns(rounds).entries()) {
    const service = `web-${turn}`;
    const subject = new Subject(side, server, {
      services: [{ name: service, port: 80, check: { ttl: "1h", status: "passing" } }],
    });
    await seenPassing(server, service);
    const connections = await Promise.all(Array.from({ length: 8 }, () => subject.connect()));
    const first = connections[0]!;

    const heartbeats = connections.map(
      (each) => () => each.request("PUT", `/v1/agent/check/pass/service:${service}`),
    );
    results.add("heartbeat", side, await timePerCall(heartbeats));
    const lookups = connections.map(
      (each) => () => each.request("GET", `/v1/health/service/${service}?passing`),
    );
    const lookupMs = await timePerCall(lookups.slice(0, 1));
    results.add("lookup", side, lookupMs);
    results.add("busyLookup", side, await timePerCall(lookups));
    results.add("discover", side, side === "go" ? lookupMs : await timeDiscover(side, server, service));
    results.add("dns", side, await timeDns(subject, service));
    results.add("flip", side, await timeFlips(server, first, service));
    results.add("register", side, await timeRegistrations(server, subject, first));
    results.add("busyPeak", side, memoryOf(subject.child.pid).peakMb);

    for (const connection of connections) connection.close();
    await subject.child.stop();
  }
}

/** The time for all the calls, divided by their number. The callers run side by side. */
async function timePerCall(callers: (() => Promise<unknown>)[]): Promise<number> {
  const pass = async (): Promise<number> => {
    const startedAt = performance.now();
    const repeat = async (call: () => Promise<unknown>): Promise<void> => {
      for (let done = 0; done < REQUESTS / callers.length; done++) await call();
    };
    await Promise.all(callers.map(repeat));
    return (performance.now() - startedAt) / REQUESTS;
  };
  await pass();
  return pass();
}

async function timeDiscover(node: string, server: Server, service: string): Promise<number> {
  const child = runEmbedded(node, server, "worker", { discover: service });
  const { code, stdout, output } = await child.exited;
  if (code !== 0) throw new Error(output);
  return Number(stdout);
}

async function timeDns(subject: Subject, service: string): Promise<number> {
  const dns = await openDns(subject.ip, service);
  return timePerCall([dns.ask]).finally(dns.close);
}

async function timeFlips(server: Server, agent: HttpConnection, service: string): Promise<number> {
  const watcher = await HttpConnection.open(server.ip);
  const path = `/v1/health/checks/${service}`;
  const samples: number[] = [];
  let { head } = await watcher.request("GET", path);
  for (let flip = 0; flip < FLIPS; flip++) {
    const [verb, status] = flip % 2 ? ["pass", "passing"] : ["warn", "warning"];
    const woken = watcher.request("GET", `${path}?wait=10s&index=${indexOf(head)}`);
    // Lets the query reach the server and block there.
    await sleep(5);
    const startedAt = performance.now();
    const sent = agent.request("PUT", `/v1/agent/check/${verb}/service:${service}`);
    let reply = await woken;
    while (!reply.body.includes(`"${status}"`))
      reply = await watcher.request("GET", `${path}?wait=10s&index=${indexOf(reply.head)}`);
    samples.push(performance.now() - startedAt);
    head = reply.head;
    await sent;
  }
  watcher.close();
  return median(samples);
}

/** One after another, each with a TTL check. */
async function timeRegistrations(server: Server, subject: Subject, agent: HttpConnection): Promise<number> {
  const startedAt = performance.now();
  for (let at = 0; at < REGISTRATIONS; at++) {
    await agent.request("PUT", "/v1/agent/service/register", {
      Name: `bulk-${at}`,
      Port: 80,
      Check: { TTL: "1h" },
    });
  }
  const hasAll = (checks: { ServiceID: string }[]): boolean =>
    checks.filter(({ ServiceID }) => ServiceID.startsWith("bulk-")).length === REGISTRATIONS;
  return (await seenOnServer(server, `/v1/health/node/${subject.name}`, hasAll)) - startedAt;
}
