import { setTimeout as sleep } from "node:timers/promises";
import { Child } from "../../scripts/lib/child.js";
import { TSAGENT_BIN } from "../../scripts/lib/paths.js";
import { HEAP_PROBE, heapOf, retainedMb } from "../lib/heap.js";
import { HttpConnection } from "../lib/http-client.js";
import { agentArgs, newIp, type Server, until } from "../lib/peers.js";
import { cpuMs } from "../lib/usage.js";

/** For work that goes on after its request has been answered or sent. */
const AFTERMATH_MS = 250;
const HEARTBEATS = 5_000;
/** An agent that is busy for this long turns V8's optimiser on. Otherwise only the larger size would have it. */
const WARM_UP_MS = 2_300;

/** How a cost may grow with ten times the size, or the most that it may ever be. */
export type Bound = "flat" | "linear" | { atMost: number };

/** The figures of one run at one size. */
export type Figures = [name: string, bound: Bound, value: number][];

/** The built `tsagent agent`, measured from outside. CPU time leaves out what the server and this script spend. */
export class Subject {
  private constructor(
    readonly ip: string,
    readonly child: Child,
    readonly http: HttpConnection,
  ) {}

  /** Without a server it joins nothing. */
  static async start(server: Server | undefined, config: object = {}): Promise<Subject> {
    const ip = newIp();
    const args = agentArgs(ip, { retry_join: server ? [server.ip] : [], log_level: "error", ...config });
    const child = new Child(process.execPath, [...HEAP_PROBE, TSAGENT_BIN, ...args]);
    const path = server ? "status/leader" : "agent/members";
    await until("the agent is up", async () => (await fetch(`http://${ip}:8500/v1/${path}`)).ok);
    const subject = new Subject(ip, child, await HttpConnection.open(ip));
    await subject.register("heart");
    for (const end = performance.now() + WARM_UP_MS; performance.now() < end;) await subject.#beat();
    return subject;
  }

  register(Name: string): Promise<unknown> {
    const service = { Name, Port: 80, Tags: ["a", "b"], Check: { TTL: "1h", Status: "passing" } };
    return this.http.request("PUT", "/v1/agent/service/register", service);
  }

  async heapMb(): Promise<number> {
    return retainedMb(await heapOf(this.child));
  }

  async cpuMsOf(work: () => Promise<unknown>): Promise<number> {
    const before = cpuMs(this.child.pid);
    await work();
    await sleep(AFTERMATH_MS);
    return cpuMs(this.child.pid) - before;
  }

  /** The mean of `count` calls in a row, after a third as many to warm up. */
  async cpuMsEach(count: number, call: (index: number) => Promise<unknown>): Promise<number> {
    let index = 0;
    const repeat = async (times: number): Promise<void> => {
      while (times-- > 0) await call(index++);
    };
    await repeat(Math.ceil(count / 3));
    return (await this.cpuMsOf(() => repeat(count))) / count;
  }

  async heartbeatFigure(): Promise<Figures[number]> {
    return [
      "One HTTP heartbeat, CPU µs",
      "flat",
      1000 * (await this.cpuMsEach(HEARTBEATS, () => this.#beat())),
    ];
  }

  async stop(): Promise<void> {
    this.http.close();
    await this.child.kill();
  }

  #beat(): Promise<unknown> {
    return this.http.request("PUT", "/v1/agent/check/pass/service:heart");
  }
}
