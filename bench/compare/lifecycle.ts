import { setTimeout as sleep } from "node:timers/promises";
import type { Server } from "../lib/peers.js";
import type { Results } from "./results.js";
import { seenOnServer, seenPassing, Subject } from "./subject.js";

/** Long enough for the join's gossip to die down, so that leaving starts from rest. */
const SETTLE_MS = 1_500;
/** A suspicion that no other member can confirm lasts up to six times as long. */
const WITNESSES = 4;
/** With one that is killed, the pool has three tsagents. */
const HOLDERS = 2;
/** Who is probed first is chance, so this row needs more samples than the rest. */
const KILLS_PER_ROUND = 3;

/** When the node has no checks left, serfHealth included. Old servers wake no query on a deleted node's own entry. */
function seenGone(server: Server, { name }: Subject): Promise<number> {
  return seenOnServer<unknown[]>(server, `/v1/health/node/${name}`, (checks) => checks.length === 0);
}

export async function measureStartAndStop(server: Server, results: Results, rounds: number): Promise<void> {
  const stopping: Promise<unknown>[] = [];
  for (const [turn, side] of results.turns(rounds).entries()) {
    const fromFile = new Subject(side, server, { services: [{ name: `file-${turn}`, port: 80 }] });
    results.add("spawnConfig", side, (await seenPassing(server, `file-${turn}`)) - fromFile.spawnedAt);

    await sleep(SETTLE_MS);
    const gone = seenGone(server, fromFile);
    const signalledAt = performance.now();
    const exited = fromFile.child.stop().then(() => performance.now());
    results.add("termGone", side, (await gone) - signalledAt);
    results.add("termExit", side, (await exited) - signalledAt);

    const overHttp = new Subject(side, server);
    const passing = seenPassing(server, `http-${turn}`);
    const connection = await overHttp.connect();
    await connection.request("PUT", "/v1/agent/service/register", { Name: `http-${turn}`, Port: 80 });
    results.add("spawnHttp", side, (await passing) - overHttp.spawnedAt);
    connection.close();
    await sleep(SETTLE_MS);
    stopping.push(overHttp.child.stop());
    await seenGone(server, overHttp);
  }
  await Promise.all(stopping);
}

/** One of each side dies at once, in one pool. Probes find the Go client's death, and the holders of its lifelines find ours. */
export async function measureKill(server: Server, results: Results, rounds: number): Promise<void> {
  const config = { services: [{ name: "witness", port: 80 }] };
  const witnesses = [
    ...Array.from({ length: WITNESSES }, () => new Subject("go", server, config)),
    ...Array.from({ length: HOLDERS }, () => new Subject(process.execPath, server, config)),
  ];
  await seenPassing(server, "witness", witnesses.length);
  for (let kill = 0; kill < KILLS_PER_ROUND * rounds; kill++) {
    const subjects = results.turns(1).map((side, at) => {
      const service = `killed-${at}-${kill}`;
      return { service, subject: new Subject(side, server, { services: [{ name: service, port: 80 }] }) };
    });
    for (const { service } of subjects) await seenPassing(server, service);
    // At a random point of the probe interval.
    await sleep(SETTLE_MS + Math.random() * 1_000);
    const killedAt = performance.now();
    const deaths = subjects.map(async ({ service, subject }) => {
      await subject.child.kill();
      results.add("kill", subject.side, (await seenPassing(server, service, 0)) - killedAt);
      await fetch(`http://${server.ip}:8500/v1/agent/force-leave/${subject.name}?prune`, { method: "PUT" });
    });
    await Promise.all(deaths);
  }
  await Promise.all(witnesses.map(({ child }) => child.kill()));
}
