import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Child } from "../../scripts/lib/child.js";
import { nameAt, newIp, type Server } from "../lib/peers.js";
import { type Memory, memoryOf } from "../lib/usage.js";
import type { Results, Side } from "./results.js";
import { seenPassing, Subject } from "./subject.js";

/** Past the first coordinate update, and the runtimes' first collections. */
const IDLE_MS = 45_000;

/** A small HTTP application. `discover` makes it time look-ups of that service, print the figure and exit. */
export function runEmbedded(server: Server, mode: "bare" | "worker" | "inline", discover?: string): Child {
  const bind = newIp();
  const options = { join: [server.ip], bind, node: nameAt(bind), inline: mode === "inline" };
  const input = JSON.stringify({ options: mode === "bare" ? undefined : options, host: bind, discover });
  return new Child(process.execPath, [join(import.meta.dirname, "application.cjs"), input]);
}

/** All the processes of all rounds idle side by side, each with one service. */
export async function measureFootprint(server: Server, results: Results, rounds: number): Promise<void> {
  const config = { services: [{ name: "idle", port: 80 }] };
  const groups = [];
  for (let round = 1; round <= rounds; round++) {
    groups.push({
      go: new Subject("go", server, config).child,
      ours: new Subject("ours", server, config).child,
      bare: runEmbedded(server, "bare"),
      worker: runEmbedded(server, "worker"),
      inline: runEmbedded(server, "inline"),
    });
    await seenPassing(server, "idle", 4 * round);
  }
  await sleep(IDLE_MS);

  const record = (kind: "idle" | "worker" | "inline", side: Side, memory: Memory, base?: Memory): void => {
    results.add(`${kind}Rss`, side, memory.rssMb - (base?.rssMb ?? 0));
    results.add(`${kind}Anon`, side, memory.anonMb - (base?.anonMb ?? 0));
    results.add(`${kind}Peak`, side, memory.peakMb - (base?.peakMb ?? 0));
  };
  for (const group of groups) {
    record("idle", "ours", memoryOf(group.ours.pid));
    for (const kind of ["idle", "worker", "inline"] as const) record(kind, "go", memoryOf(group.go.pid));
    for (const kind of ["worker", "inline"] as const)
      record(kind, "ours", memoryOf(group[kind].pid), memoryOf(group.bare.pid));
  }
  await Promise.all(groups.flatMap((group) => Object.values(group).map((child) => child.stop())));
}
