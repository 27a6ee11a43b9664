import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { Child } from "../../scripts/lib/child.js";
import { newFolder, until } from "./peers.js";

export interface Heap extends NodeJS.MemoryUsage {
  /** Timers, sockets and the like. */
  handles: number;
}

const folder = (process.env.HEAP_PROBE_FOLDER = newFolder());

/** Node's flags for a process that `heapOf` can ask. */
export const HEAP_PROBE = ["--expose-gc", "--require", join(import.meta.dirname, "heap-probe.cjs")];

/** What a process holds after a full garbage collection. */
export async function heapOf(child: Child): Promise<Heap> {
  const path = join(folder, String(child.pid));
  child.signal("SIGUSR2");
  await until("the heap is measured", () => existsSync(path));
  const heap = JSON.parse(readFileSync(path, "utf8")) as Heap;
  rmSync(path);
  return heap;
}

/** Buffers live outside the heap. */
export function retainedMb({ heapUsed, external }: Heap): number {
  return (heapUsed + external) / 1e6;
}
