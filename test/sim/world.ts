import { Agent } from "../../src/agent/agent.js";
import type { AgentOptions } from "../../src/agent/options.js";
import { createContext } from "../../src/runtime/context.js";
import { TsagentError } from "../../src/runtime/errors.js";
import { Topic } from "../../src/runtime/topic.js";
import { seededRandom } from "../support/context.js";
import { ModelCatalog } from "../support/model-catalog.js";
import { type Host, Network, PORT } from "./network.js";
import { ModelServer } from "./server.js";

export const JOIN_NAME = "consul.test";
const RPC_TIMEOUT_MS = 5_000;

export interface SimAgent {
  readonly name: string;
  readonly host: Host;
  readonly agent: Agent;
  readonly log: { level: string; message: string; fields }[];
}

/** Real agents, model servers and a model catalog on one virtual network. The first server leads. */
export class World {
  readonly random;
  readonly network: Network;
  catalog = new ModelCatalog();
  servers: ModelServer[] = [];
  readonly agents: SimAgent[] = [];
  readonly started = new Topic<SimAgent>();
  /** An agent has sent a write to the catalog. */
  readonly wrote = new Topic<SimAgent>();
  /** Added to each RPC's way in, at random up to this. */
  rpcDelayMs = 0;
  /** What JOIN_NAME resolves to. */
  resolve = async () => this.servers.map(({ host }) => host.ip);
  /** Gets every agent's log lines and the scenario's steps. */
  trace?: (line: string) => void;
  #addresses = 0;

  constructor(
    seed: number,
    readonly keys: string[] = [],
  ) {
    this.random = seededRandom(seed);
    this.network = new Network(this.random);
  }

  get leader() {
    return this.servers[0];
  }

  /** Those that have neither crashed nor begun to leave. */
  get running() {
    return this.agents.filter(({ host, agent }) => host.running && !/^le/.test(agent.membership.state.phase));
  }

  note(text: string) {
    this.trace?.(`${(this.network.clock.now() / 1000).toFixed(3).padStart(8)} ${text}`);
  }

  newIp() {
    this.#addresses++;
    return `10.200.${this.#addresses >> 8}.${this.#addresses & 0xff}`;
  }

  /** A new cluster with an empty catalog. It takes the place of any earlier one. */
  async startServers(count: number, prefix = "server") {
    this.servers = Array.from({ length: count }, (_, index) => {
      const host = this.network.addHost(this.newIp());
      const name = `${prefix}-${index + 1}`;
      const context = createContext({ clock: host.clock, random: this.random, log: this.#logger(name, []) });
      return new ModelServer(context, host, name, { keys: this.keys });
    });
    this.catalog = new ModelCatalog();
    this.leader.found();
    this.leader.lead(this.catalog);
    for (const { joiner } of this.servers.slice(1)) {
      await this.network.finish(joiner.joinOnce({ host: this.leader.host.ip, port: PORT }));
    }
  }

  async startAgent(name: string, { ip = this.newIp(), ...options }: AgentOptions & { ip?: string } = {}) {
    const host = this.network.addHost(ip);
    const log = [];
    const agent = await Agent.start(
      { node: name, bind: ip, join: [JOIN_NAME], encrypt: this.keys, ...options },
      {
        clock: host.clock,
        random: this.random,
        log: this.#logger(name, log),
        network: { transport: host, resolve: () => this.resolve() },
        caller: { call: (method, args) => this.#call(member, method, args) as Promise<never> },
      },
    );
    // Given servers, the real RPC client would ping them over real sockets.
    agent.servers.rpc.setServers = () => {};
    const member: SimAgent = { name, host, agent, log };
    agent.membership.memberEvents.on(
      (event) => this.trace && this.note(`${name} sees ${event.member.name} ${event.type}`),
    );
    this.agents.push(member);
    this.started.emit(member);
    return member;
  }

  /** Starts agents, each with one passing service, and waits until all know each other. */
  async startAgents(count: number) {
    const members: SimAgent[] = [];
    for (let index = 1; index <= count; index++) {
      members.push(await this.startAgent(`agent-${index}`, { services: [{ name: "web", port: 80 }] }));
    }
    const size = this.running.length + this.servers.length;
    await this.network.until(() => members.every(({ agent }) => agent.membership.size === size), 120_000);
    await this.network.run(3_000);
    return members;
  }

  serfHealth(name: string) {
    return this.catalog.nodes.get(name)?.checks.get("serfHealth")?.Status;
  }

  servicesOf(name: string) {
    return [...(this.catalog.nodes.get(name)?.services.keys() ?? [])].sort();
  }

  /** A request that is under way still arrives after its sender has gone, or has given up on it. */
  #call(member: SimAgent, method: string, args) {
    const { network, catalog } = this;
    const { host, agent } = member;
    const known = agent.membership.servers().map((server) => server.host);
    const reaches = () =>
      this.servers.some(
        ({ host: { ip, running } }) => running && known.includes(ip) && network.connects(host.ip, ip),
      );
    if (method === "Txn.Apply" || method === "Catalog.Deregister") this.wrote.emit(member);

    return new Promise((resolve, reject) => {
      const timeOut = () => reject(new TsagentError("TIMEOUT", "no server answered"));
      network.clock.after(RPC_TIMEOUT_MS, () => host.deliver(timeOut, "timers"));
      network.clock.after(network.streamDelayMs() + this.random() * this.rpcDelayMs, () => {
        if (!reaches()) return;
        const reply = catalog.call(method, args);
        catalog.calls.length = 0;
        reply.catch(() => {});
        network.clock.after(network.streamDelayMs(), () => reaches() && host.deliver(() => resolve(reply)));
      });
    });
  }

  #logger(name: string, lines: SimAgent["log"]) {
    const at = (level: string) => (fields, message: string) => {
      lines.push({ level, message, fields });
      if (this.trace) this.note(`${name} ${level}: ${message} ${JSON.stringify(fields)}`);
    };
    return { debug: () => {}, info: at("info"), warn: at("warn"), error: at("error") };
  }
}
