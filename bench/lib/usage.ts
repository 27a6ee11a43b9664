import { readdirSync, readFileSync } from "node:fs";

export interface Memory {
  rssMb: number;
  anonMb: number;
  peakMb: number;
}

/** Linux only, like `cpuMs`. */
export function memoryOf(pid: number): Memory {
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  const field = (name: string): number => Number(new RegExp(`${name}:\\s+(\\d+)`).exec(status)![1]) / 1024;
  return { rssMb: field("VmRSS"), anonMb: field("RssAnon"), peakMb: field("VmHWM") };
}

/** From the scheduler, whose nanoseconds are exact where the 10 ms ticks of `stat` miss an idle process's work. */
export function cpuMs(pid: number): number {
  const nanosecondsOf = (thread: string): number =>
    parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, "utf8"));
  return readdirSync(`/proc/${pid}/task`).reduce((sum, thread) => sum + nanosecondsOf(thread), 0) / 1e6;
}
