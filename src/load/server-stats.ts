import { type Cancel, repeat } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { messageOf, TsagentError } from "../runtime/errors.js";

/** Each is the highest among the servers, or null if none has told us. */
export interface ServerFigures {
  serverCpuPercent: number | null;
  serverMemoryMb: number | null;
  raftCommitMs: number | null;
  gossipQueue: number | null;
}

/** One server's HTTP API. `get` gives the body, or undefined for a form that the server cannot give. */
export interface ServerApi {
  readonly address: string;
  get(path: string): Promise<string | undefined>;
}

const POLL_MS = 2_000;

interface Metrics {
  Gauges?: { Name: string; Value: number }[];
  Samples?: { Name: string; Mean: number }[];
}

interface Self {
  Stats?: { serf_lan?: Record<string, string> };
}

export function highestOf(all: (ServerFigures | undefined)[]): ServerFigures {
  const highest = (key: keyof ServerFigures): number | null => {
    const values = all.flatMap((figures) => figures?.[key] ?? []);
    return values.length > 0 ? Number(Math.max(...values).toPrecision(3)) : null;
  };
  return {
    serverCpuPercent: highest("serverCpuPercent"),
    serverMemoryMb: highest("serverMemoryMb"),
    raftCommitMs: highest("raftCommitMs"),
    gossipQueue: highest("gossipQueue"),
  };
}

/** Reads the servers' own figures from their telemetry. */
export class ServerStats {
  readonly #context: Context;
  readonly #servers: ServerApi[];
  readonly #latest = new Map<ServerApi, ServerFigures>();
  readonly #cpu = new Map<ServerApi, { seconds: number; at: number }>();
  readonly #withoutPrometheus = new Set<ServerApi>();
  readonly #busy = new Set<ServerApi>();
  #cancel: Cancel | undefined;

  constructor(context: Context, servers: ServerApi[]) {
    this.#context = context;
    this.#servers = servers;
  }

  get latest(): ServerFigures {
    return highestOf([...this.#latest.values()]);
  }

  /** Rejects if a server will not answer now, so that a wrong address or token does not cost a run its figures. */
  async start(): Promise<void> {
    for (const server of this.#servers) {
      await this.#read(server).catch((error: unknown) => {
        throw new TsagentError(
          "CONNECTION_FAILED",
          `cannot read the figures of ${server.address}: ${messageOf(error)}`,
        );
      });
    }
    const readAll = (): void => this.#servers.forEach((server) => void this.#poll(server));
    this.#cancel = repeat(this.#context.clock, () => POLL_MS, readAll);
  }

  stop(): void {
    this.#cancel?.();
  }

  async #poll(server: ServerApi): Promise<void> {
    if (this.#busy.has(server)) return;
    this.#busy.add(server);
    try {
      await this.#read(server);
    } catch (error) {
      this.#latest.delete(server);
      this.#context.log.warn(
        { reason: `${server.address}: ${messageOf(error)}` },
        "cannot read a server's figures",
      );
    }
    this.#busy.delete(server);
  }

  async #read(server: ServerApi): Promise<void> {
    const { Gauges, Samples } = JSON.parse((await server.get("/v1/agent/metrics")) ?? "{}") as Metrics;
    const serf = (JSON.parse((await server.get("/v1/agent/self")) ?? "{}") as Self).Stats?.serf_lan;
    if (!serf) throw new Error("its answer is not a Consul agent's");
    // A name begins with the metrics prefix, and a gauge's often with the host name too.
    const gauge = (suffix: string): number | undefined =>
      Gauges?.find(({ Name }) => Name.endsWith(suffix))?.Value;
    const queues = [
      serf.intent_queue,
      serf.event_queue,
      serf.query_queue,
      gauge(".memberlist.queue.broadcasts"),
    ];
    const { cpuPercent, rssBytes } = await this.#readProcess(server);
    const memoryBytes = rssBytes ?? gauge(".runtime.sys_bytes");
    this.#latest.set(server, {
      serverCpuPercent: cpuPercent ?? null,
      serverMemoryMb: memoryBytes === undefined ? null : memoryBytes / 1e6,
      raftCommitMs: Samples?.find(({ Name }) => Name.endsWith(".raft.commitTime"))?.Mean ?? null,
      gossipQueue: queues.reduce<number>((sum, length) => sum + (Number(length) || 0), 0),
    });
  }

  /** Only Prometheus's format has the process's CPU time and resident memory. */
  async #readProcess(server: ServerApi): Promise<{ cpuPercent?: number; rssBytes?: number }> {
    const text = this.#withoutPrometheus.has(server)
      ? undefined
      : await server.get("/v1/agent/metrics?format=prometheus");
    if (text === undefined) this.#withoutPrometheus.add(server);
    const valueOf = (name: string): number | undefined =>
      Number(new RegExp(`^${name} (\\S+)`, "m").exec(text ?? "")?.[1]) || undefined;
    const seconds = valueOf("process_cpu_seconds_total");
    const before = this.#cpu.get(server);
    const at = this.#context.clock.now();
    if (seconds !== undefined) this.#cpu.set(server, { seconds, at });
    const cpuPercent =
      before && seconds && Math.max(0, ((seconds - before.seconds) * 1e5) / (at - before.at));
    return { cpuPercent, rssBytes: valueOf("process_resident_memory_bytes") };
  }
}
