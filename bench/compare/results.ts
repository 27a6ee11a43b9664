import { run } from "../../scripts/lib/child.js";
import { markdownTable, median, rounded } from "../lib/figures.js";

/** "go" for Consul's client, or else the path of the Node that runs tsagent. */
export type Side = string;

/** The most that ours may be, as a share of the Go client's. */
interface Targets {
  target?: number;
  targetAfterNode20?: number;
}

const ROWS = {
  spawnConfig: { work: "Spawn to passing, service in a config file", unit: "ms", target: 0.5 },
  spawnHttp: { work: "Spawn to passing, registered over HTTP", unit: "ms", target: 1.5 },
  termGone: { work: "SIGTERM to out of the catalog", unit: "ms", target: 0.1 },
  termExit: { work: "SIGTERM to exit", unit: "ms", target: 0.15 },
  idleRss: {
    work: "Idle RSS, standalone with HTTP and DNS",
    unit: "MB",
    target: 0.65,
    targetAfterNode20: 0.7,
  },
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
  heartbeat: { work: "Time per HTTP heartbeat, 8 connections", unit: "ms", target: 0.4 },
  register: { work: "500 registrations until all are in the catalog", unit: "ms", target: 0.3 },
  lookup: { work: "Time per uncached health lookup over HTTP", unit: "ms", target: 1 },
  busyLookup: { work: "… on 8 connections", unit: "ms", target: 1 },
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
} satisfies Record<string, { work: string; unit: string } & Targets>;

export type Row = keyof typeof ROWS;

export class Results {
  readonly #samples = new Map<string, number[]>();

  /** `nodes` are the paths of the Nodes to run tsagent on. */
  constructor(readonly nodes: string[]) {}

  /** Gives each side a turn in every round, and changes who goes first. */
  turns(rounds: number): Side[] {
    const sides = ["go", ...this.nodes];
    return Array.from({ length: rounds }, (_, round) =>
      sides.map((_, at) => sides[(round + at) % sides.length]!),
    ).flat();
  }

  add(row: Row, side: Side, sample: number): void {
    this.#samples.set(`${row} ${side}`, [...this.of(row, side), sample]);
  }

  /** For a row that compares with something on the same Node, and not with Consul's client. */
  addBaseline(row: Row, node: string, sample: number): void {
    this.add(row, `baseline ${node}`, sample);
  }

  #baseline(row: Row, node: string): number[] {
    return [...this.of(row, "go"), ...this.of(row, `baseline ${node}`)];
  }

  of(row: Row, side: Side): number[] {
    return this.#samples.get(`${row} ${side}`) ?? [];
  }

  /** Medians, with the least and the greatest sample. A ratio that misses its target is bold. */
  async table(): Promise<string> {
    const versions = await Promise.all(this.nodes.map((node) => run(node, ["-p", "process.versions.node"])));
    const rows = Object.entries(ROWS).flatMap(([name, row]) => {
      const go = this.#baseline(name as Row, this.nodes[0]!);
      if (go.length === 0) return [];
      const cell = (samples: number[]): string =>
        `${rounded(median(samples))} (${rounded(Math.min(...samples))}–${rounded(Math.max(...samples))})`;
      const targets = versions.map((version) => targetOn(version, row as Targets));
      const ours = this.nodes.flatMap((node, at) => {
        const samples = this.of(name as Row, node);
        const ratio = median(samples) / median(this.#baseline(name as Row, node));
        return [cell(samples), ratio > (targets[at] ?? Infinity) ? `**${rounded(ratio)}**` : rounded(ratio)];
      });
      return [[`${row.work}, ${row.unit}`, cell(go), ...ours, [...new Set(targets)].join("; ")]];
    });
    const columns = versions.flatMap((version) => [`Node ${version.trim()}`, "Ratio"]);
    return markdownTable(["Work", "Go client", ...columns, "Target"], rows);
  }
}

function targetOn(nodeVersion: string, { target, targetAfterNode20 = target }: Targets): number | undefined {
  return nodeVersion.startsWith("20.") ? target : targetAfterNode20;
}
