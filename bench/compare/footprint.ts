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

type Mode = "bare" | "worker" | "inline";

/**
 * A small HTTP application, which first serves `requests`.
 * `discover` makes it time look-ups of that service, print the figure and exit. `watch` makes it follow one.
 */
export function runEmbedded(
  server: Server,
  mode: Mode,
  work: { requests?: number; discover?: string; watch?: string },
): Child {
  const bind = newIp();
  const options = { join: [server.ip], bind, node: nameAt(bind), inline: mode === "inline" };
  const input = JSON.stringify({ options: mode === "bare" ? undefined : options, host: bind, ...work });
  return new Child(process.execPath, [join(import.meta.dirname, "application.cjs"), input]);
}

/** All the processes of all rounds idle side by side, each with one service. */
export async function measureFootprint(server: Server, results: Results, rounds: number): Promise<void> {
  const config = { services: [{ name: "idle", port: 80 }] };
  const applications = (requests: number): Record<Mode, Child> => ({
    bare: runEmbedded(server, "bare", { requests }),
    worker: runEmbedded(server, "worker", { requests }),
    inline: runEmbedded(server, "inline", { requests }),
  });
  const groups = [];
  for (let round = 1; round <= rounds; round++) {
    const clients = {
      go: new Subject("go", server, config).child,
      ours: new Subject("ours", server, config).child,
    };
    await seenPassing(server, "idle", 7 * round - 5);
    const fresh = applications(0);
    await seenPassing(server, "idle", 7 * round - 3);
    const streaming = runEmbedded(server, "worker", { watch: "consul" });
    groups.push({ clients, fresh, warm: applications(WARM_REQUESTS), watching: { streaming } });
    await seenPassing(server, "idle", 7 * round);
  }
  await sleep(IDLE_MS);

  const record = (kind: "idle" | "worker" | "inline", side: Side, memory: Memory, base?: Memory): void => {
    results.add(`${kind}Rss`, side, memory.rssMb - (base?.rssMb ?? 0));
    results.add(`${kind}Anon`, side, memory.anonMb - (base?.anonMb ?? 0));
    results.add(`${kind}Peak`, side, memory.peakMb - (base?.peakMb ?? 0));
  };
  for (const { clients, fresh, warm, watching } of groups) {
    const go = memoryOf(clients.go.pid);
    record("idle", "go", go);
    record("idle", "ours", memoryOf(clients.ours.pid));
    results.add("workerStream", "go", go.rssMb);
    results.add(
      "workerStream",
      "ours",
      memoryOf(watching.streaming.pid).rssMb - memoryOf(fresh.bare.pid).rssMb,
    );
    for (const kind of ["worker", "inline"] as const) {
      record(kind, "go", go);
      record(kind, "ours", memoryOf(fresh[kind].pid), memoryOf(fresh.bare.pid));
      results.add(`${kind}Warm`, "go", go.rssMb);
      results.add(`${kind}Warm`, "ours", memoryOf(warm[kind].pid).rssMb - memoryOf(warm.bare.pid).rssMb);
    }
  }
  const children = groups.flatMap((group) => Object.values(group).flatMap((set) => Object.values(set)));
  await Promise.all(children.map((child) => child.kill()));
}
