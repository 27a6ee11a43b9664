import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Child } from "../../scripts/lib/child.js";
import { nameAt, newIp, type Server } from "../lib/peers.js";
import { type Memory, memoryOf } from "../lib/usage.js";
import type { Results, Side } from "./results.js";
import { seenPassing, Subject } from "./subject.js";

/** Past the first coordinate update, and the runtimes' first collections. */
const IDLE_MS = 45_000;

/** An application that has never run hot code has not paged in V8's optimiser, which the agent then pays for. */
const WARM_REQUESTS = 1_000;

const EMBEDDINGS = ["worker", "inline"] as const;

type Mode = "bare" | (typeof EMBEDDINGS)[number];

interface Work {
  requests?: number;
  discover?: string;
  watch?: string;
}

/**
 * A small HTTP application, which first serves `requests`.
 * `discover` makes it time look-ups of that service, print the figure and exit. `watch` makes it follow one.
 */
export function runEmbedded(node: string, server: Server, mode: Mode, work: Work): Child {
  const bind = newIp();
  const options = { join: [server.ip], bind, node: nameAt(bind), inline: mode === "inline" };
  const input = JSON.stringify({ options: mode === "bare" ? undefined : options, host: bind, ...work });
  return new Child(node, [join(import.meta.dirname, "application.cjs"), input]);
}

/** All the processes of all rounds idle side by side, each with one service. */
export async function measureFootprint(server: Server, results: Results, rounds: number): Promise<void> {
  const children: Child[] = [];
  let listed = 0;
  const started = async (child: Child, hasAgent = true): Promise<() => Memory> => {
    children.push(child);
    if (hasAgent) await seenPassing(server, "idle", ++listed);
    return () => memoryOf(child.pid);
  };
  const record = (kind: "idle" | "worker" | "inline", side: Side, memory: Memory, base?: Memory): void => {
    results.add(`${kind}Rss`, side, memory.rssMb - (base?.rssMb ?? 0));
    results.add(`${kind}Anon`, side, memory.anonMb - (base?.anonMb ?? 0));
    results.add(`${kind}Peak`, side, memory.peakMb - (base?.peakMb ?? 0));
  };

  const readings: (() => void)[] = [];
  for (const side of results.turns(rounds)) {
    const client = await started(new Subject(side, server, { services: [{ name: "idle", port: 80 }] }).child);
    readings.push(() => record("idle", side, client()));
    if (side === "go") {
      readings.push(() => {
        for (const kind of EMBEDDINGS) record(kind, side, client());
        for (const row of ["workerWarm", "inlineWarm", "workerStream"] as const)
          results.add(row, side, client().rssMb);
      });
      continue;
    }
    const application = (mode: Mode, work: Work): Promise<() => Memory> =>
      started(runEmbedded(side, server, mode, work), mode !== "bare");
    const bare = await application("bare", {});
    const warmBare = await application("bare", { requests: WARM_REQUESTS });
    for (const kind of EMBEDDINGS) {
      const fresh = await application(kind, {});
      const warm = await application(kind, { requests: WARM_REQUESTS });
      readings.push(() => {
        record(kind, side, fresh(), bare());
        results.add(`${kind}Warm`, side, warm().rssMb - warmBare().rssMb);
      });
    }
    const streaming = await application("worker", { watch: "consul" });
    readings.push(() => results.add("workerStream", side, streaming().rssMb - bare().rssMb));
  }
  await sleep(IDLE_MS);
  for (const read of readings) read();
  await Promise.all(children.map((child) => child.kill()));
}
