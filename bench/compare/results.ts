import { markdownTable, median, rounded } from "../lib/figures.js";

export type Side = "go" | "ours";

/** `target` is the most that ours may be, as a share of the Go client's. */
const ROWS = {
  spawnConfig: { work: "Spawn to passing, service in a config file", unit: "ms", target: 0.5 },
  spawnHttp: { work: "Spawn to passing, registered over HTTP", unit: "ms", target: 2 },
  termGone: { work: "SIGTERM to out of the catalog", unit: "ms", target: 0.1 },
  termExit: { work: "SIGTERM to exit", unit: "ms", target: 0.15 },
  idleRss: { work: "Idle RSS, standalone with HTTP and DNS", unit: "MB", target: 1 },
  idleAnon: { work: "… anonymous memory", unit: "MB" },
  idlePeak: { work: "… peak RSS", unit: "MB" },
  busyPeak: { work: "… peak RSS after the requests below", unit: "MB" },
  workerRss: { work: "RSS added by embedding, worker", unit: "MB", target: 0.35 },
  workerAnon: { work: "… anonymous memory", unit: "MB" },
  workerPeak: { work: "… peak RSS", unit: "MB" },
  workerWarm: { work: "… RSS, if the application has served 1,000 requests", unit: "MB", target: 0.35 },
  workerStream: { work: "… RSS, with a stream open", unit: "MB", target: 0.25 },
  inlineRss: { work: "RSS added by embedding, inline", unit: "MB", target: 0.2 },
  inlineAnon: { work: "… anonymous memory", unit: "MB" },
  inlinePeak: { work: "… peak RSS", unit: "MB" },
  inlineWarm: { work: "… RSS, if the application has served 1,000 requests", unit: "MB", target: 0.2 },
  flip: { work: "Status flip to a woken watcher on the server", unit: "ms", target: 1 },
  heartbeat: { work: "Time per HTTP heartbeat, 8 connections", unit: "ms", target: 0.5 },
  register: { work: "500 registrations until all are in the catalog", unit: "ms", target: 0.5 },
  lookup: { work: "Time per uncached health lookup over HTTP", unit: "ms", target: 1 },
  discover: { work: "Library `discover`, against Go's HTTP lookup", unit: "ms", target: 0.05 },
  fetch: { work: "Library `agent.fetch`, against plain `fetch` to a fixed address", unit: "ms", target: 1.1 },
  dns: { work: "Time per DNS query", unit: "ms", target: 1 },
  streamBytes: { work: "1,000 instances, one change: bytes from the server", unit: "B", target: 2 },
  streamCpu: { work: "… server CPU", unit: "ms", target: 1.2 },
  streamWake: { work: "… to a woken HTTP watcher", unit: "ms", target: 1 },
  streamLibrary: { work: "… to a woken library watcher, against Go's HTTP watcher", unit: "ms", target: 0.3 },
  largeLookup: {
    work: "1,000 instances, uncached HTTP lookup: CPU of agent and server",
    unit: "ms",
    target: 1,
  },
  largeDns: {
    work: "1,000 instances, repeated DNS question: CPU of agent and server",
    unit: "ms",
    target: 0.1,
  },
  kill: { work: "SIGKILL to out of passing results", unit: "ms", target: 0.05 },
  poolCpu: { work: "Idle CPU in a 50-member pool", unit: "ms/s", target: 1.5 },
  poolBytes: { work: "Gossip bytes sent in a 50-member pool", unit: "B/s", target: 1.1 },
} satisfies Record<string, { work: string; unit: string; target?: number }>;

export type Row = keyof typeof ROWS;

export class Results {
  readonly #samples = new Map<string, number[]>();

  add(row: Row, side: Side, sample: number): void {
    this.#samples.set(`${row} ${side}`, [...this.of(row, side), sample]);
  }

  of(row: Row, side: Side): number[] {
    return this.#samples.get(`${row} ${side}`) ?? [];
  }

  /** Medians, with the least and the greatest sample. */
  table(): string {
    const rows = Object.entries(ROWS).flatMap(([name, row]) => {
      const [go, ours] = [this.of(name as Row, "go"), this.of(name as Row, "ours")];
      if (go.length === 0 || ours.length === 0) return [];
      const cell = (samples: number[]): string =>
        `${rounded(median(samples))} ${row.unit} (${rounded(Math.min(...samples))}–${rounded(Math.max(...samples))})`;
      const ratio = median(ours) / median(go);
      const verdict = "target" in row ? `${row.target}: ${ratio <= row.target ? "met" : "**missed**"}` : "";
      return [[row.work, cell(go), cell(ours), rounded(ratio), verdict]];
    });
    return markdownTable(["Work", "Go client", "tsagent", "Ratio", "Target"], rows);
  }
}
