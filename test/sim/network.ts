import {
  ConnectionRefusedError,
  type LineEvents,
  type Transport,
  type TransportHandlers,
} from "../../src/gossip/transport.js";
import { FrameReader } from "../../src/gossip/wire/frame-reader.js";
import { type Endpoint, formatEndpoint } from "../../src/runtime/address.js";
import type { Clock } from "../../src/runtime/clock.js";
import { TsagentError } from "../../src/runtime/errors.js";
import type { Random } from "../../src/runtime/random.js";
import { SimLine } from "./line.js";
import { ManualClock } from "../support/manual-clock.js";

export const PORT = 8301;
const CONNECT_TIMEOUT_MS = 2_500;
const RETRANSMIT_MS = 200;
/** Datagrams that a paused process's socket holds. */
const SOCKET_BUFFER = 200;

export type Protocol = "udp" | "tcp";
export type Block = (from: string, to: string, protocol: Protocol) => boolean;

/** A virtual network and its clock. Nothing in it depends on anything but `random`. */
export class Network {
  readonly clock = new ManualClock();
  readonly hosts = new Map<string, Host>();
  /** The lifelines that are open at either end. */
  readonly lines = new Set<SimLine>();
  /** Whether a firewall answers what `block` stops with a refusal, where it would otherwise drop it. */
  rejects = false;
  loss = 0;
  duplication = 0;
  /** Each packet takes a random time up to this, which also reorders them. */
  maxDelayMs = 2;
  /** Sees what is sent, whether or not it arrives. */
  tap?: (from: string, to: string, protocol: Protocol, bytes: Buffer) => void;
  readonly #blocks = new Set<Block>();

  constructor(readonly random: Random) {}

  /** A new process at `ip`. */
  addHost(ip: string) {
    const host = new Host(this, ip);
    this.hosts.set(ip, host);
    return host;
  }

  /** Returns the function that heals it. */
  block(block: Block) {
    this.#blocks.add(block);
    return () => void this.#blocks.delete(block);
  }

  /** Cuts `ips` off from all others, but not from each other. */
  partition(ips: string[]) {
    return this.block((from, to) => ips.includes(from) !== ips.includes(to));
  }

  heal() {
    this.#blocks.clear();
    this.rejects = false;
    this.loss = this.duplication = 0;
    this.maxDelayMs = 2;
  }

  blocks(from: string, to: string, protocol: Protocol) {
    for (const block of this.#blocks) if (block(from, to, protocol)) return true;
    return false;
  }

  connects(a: string, b: string) {
    return !this.blocks(a, b, "tcp") && !this.blocks(b, a, "tcp");
  }

  delayMs() {
    return 0.1 + this.random() * this.maxDelayMs;
  }

  /** TCP turns loss into delay. */
  streamDelayMs() {
    let totalMs = this.delayMs();
    for (let waitMs = RETRANSMIT_MS; this.random() < this.loss; waitMs *= 2) totalMs += waitMs;
    return totalMs;
  }

  async run(ms: number) {
    const until = this.clock.now() + ms;
    // A tick runs once every promise that can go on has done so, and is much quicker than an immediate.
    do await new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));
    while (this.clock.fireNext(until));
    this.clock.advance(until - this.clock.now());
  }

  /** Runs until `check` neither throws nor returns false. Gives the time that it took. */
  async until(check: () => unknown, timeoutMs: number, stepMs = 50) {
    const start = this.clock.now();
    for (; ; await this.run(stepMs)) {
      const elapsedMs = this.clock.now() - start;
      try {
        if (check() !== false) return elapsedMs;
      } catch (error) {
        if (elapsedMs >= timeoutMs) throw error;
      }
      if (elapsedMs >= timeoutMs) throw new Error(`still false after ${timeoutMs} virtual ms: ${check}`);
    }
  }

  /** Runs until `work` has settled. */
  async finish<T>(work: Promise<T>, timeoutMs = 30_000) {
    let settled = false;
    const mark = () => (settled = true);
    work.then(mark, mark);
    await this.until(() => settled, timeoutMs, 5);
    return work;
  }
}

/** One process: its transport, and a clock whose timers stop when it does. */
export class Host implements Transport {
  readonly port = PORT;
  readonly clock: Clock;
  running = true;
  /** Its lifelines go through a proxy, and so arrive from another port. */
  proxied = false;
  /** Its accept queue is full, so the kernel ignores new connections. */
  backlogged = false;
  /** Until then, a dead process's listener still accepts connections, and then resets them. */
  #listensUntil = 0;
  /** Timers that this process has set, and that have neither fired nor been cancelled. */
  timers = 0;
  readonly #network: Network;
  handlers: TransportHandlers | undefined;
  #held: { timers: (() => void)[]; input: (() => void)[] } | undefined;

  constructor(
    network: Network,
    readonly ip: string,
  ) {
    this.#network = network;
    this.clock = {
      now: () => network.clock.now(),
      wallNow: () => network.clock.wallNow(),
      after: (ms, run) => this.#after(ms, run),
    };
  }

  get paused() {
    return this.#held !== undefined;
  }

  /** SIGSTOP. */
  pause() {
    this.#held ??= { timers: [], input: [] };
  }

  /** SIGCONT. Node may get to its sockets or to its timers first. */
  resume() {
    const { timers = [], input = [] } = this.#held ?? {};
    this.#held = undefined;
    const backlog = this.#network.random() < 0.5 ? [...timers, ...input] : [...input, ...timers];
    for (const run of backlog) this.#network.clock.after(0, () => this.deliver(run));
  }

  /** SIGKILL. The kernel closes the sockets, the listener last. */
  crash({ listenerLagMs = 0 } = {}) {
    this.running = false;
    this.handlers = undefined;
    this.#listensUntil = this.#network.clock.now() + listenerLagMs;
    for (const line of this.#network.lines) line.closeAt(this, "closed");
  }

  /** The machine loses power, and nothing answers at its address any more. */
  vanish() {
    this.running = false;
    this.handlers = undefined;
    this.#network.hosts.delete(this.ip);
  }

  /** Runs `run` in this process, as soon as the process runs. */
  deliver(run: () => void, queue: "timers" | "input" = "input") {
    if (!this.running) return;
    if (this.#held) this.#held[queue].push(run);
    else run();
  }

  listen(handlers: TransportHandlers) {
    this.handlers = handlers;
  }

  send(to: Endpoint, packet: Buffer) {
    const network = this.#network;
    if (!this.handlers) return;
    network.tap?.(this.ip, to.host, "udp", packet);
    if (network.blocks(this.ip, to.host, "udp") || network.random() < network.loss) return;
    for (let copies = network.random() < network.duplication ? 2 : 1; copies > 0; copies--) {
      network.clock.after(network.delayMs(), () => {
        const peer = network.hosts.get(to.host);
        if (!peer || (peer.#held?.input.length ?? 0) >= SOCKET_BUFFER) return;
        peer.deliver(() => peer.handlers?.packet(packet, { host: this.ip, port: PORT }));
      });
    }
  }

  request(to: Endpoint, frame: Buffer, timeoutMs: number, onConnect?: () => void) {
    const network = this.#network;
    const leg = (arrive: () => void) =>
      network.clock.after(network.streamDelayMs(), () => network.connects(this.ip, to.host) && arrive());

    return new Promise<Buffer | undefined>((resolve, reject) => {
      if (!this.handlers) throw new TsagentError("CLOSED", "gossip has stopped");
      const fail = (code, why: string) => reject(new TsagentError(code, `${formatEndpoint(to)}: ${why}`));
      // On the network's clock, because the real transport's timers end with its sockets.
      const timer = (ms: number, run: () => void) =>
        network.clock.after(ms, () => this.deliver(run, "timers"));
      const cancelConnect = timer(Math.min(timeoutMs, CONNECT_TIMEOUT_MS), () =>
        fail("CONNECTION_FAILED", "no answer"),
      );
      const deadline = network.clock.now() + timeoutMs;

      const refuse = () =>
        this.deliver(() =>
          reject(
            new ConnectionRefusedError("CONNECTION_FAILED", `${formatEndpoint(to)}: connection refused`),
          ),
        );
      if (network.rejects && !network.connects(this.ip, to.host)) return refuse();

      leg(() => {
        const peer = network.hosts.get(to.host);
        if (!peer || peer.backlogged) return;
        cancelConnect();
        if (network.clock.now() < peer.#listensUntil) return this.deliver(() => resolve(undefined));
        if (!peer.handlers) return refuse();
        if (onConnect) this.deliver(onConnect);
        const cancelWait = timer(deadline - network.clock.now(), () => fail("TIMEOUT", "silent"));
        const serve = async () => {
          const reply = await peer.handlers?.stream(new FrameReader().push(frame)!);
          if (reply) network.tap?.(to.host, this.ip, "tcp", reply);
          leg(() => {
            cancelWait();
            this.deliver(() => resolve(reply && new FrameReader().push(reply)));
          });
        };
        network.tap?.(this.ip, to.host, "tcp", frame);
        leg(() => peer.deliver(serve));
      });
    });
  }

  dialLine(to: Endpoint, events: LineEvents) {
    return new SimLine(this.#network, this, to.host, events);
  }

  async sourceFor() {
    return this.ip;
  }

  async close() {
    for (const line of this.#network.lines) line.closeAt(this, "released");
    this.handlers = undefined;
  }

  #after(ms: number, run: () => void) {
    let armed = true;
    const disarm = () => {
      if (armed) this.timers--;
      armed = false;
    };
    const fire = () => {
      if (!armed) return;
      disarm();
      run();
    };
    const cancel = this.#network.clock.after(ms, () => this.deliver(fire, "timers"));
    this.timers++;
    return () => {
      disarm();
      cancel();
    };
  }
}
