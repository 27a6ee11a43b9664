import { Agent as Core, type Surroundings } from "../agent/agent.js";
import type { AgentOptions } from "../agent/options.js";
import { Engine, type EnginePort } from "../library/engine/engine.js";
import type { ReadOptions } from "../library/input/options.js";
import type { Launch } from "../library/launch.js";
import type { ToEngine } from "../library/protocol.js";
import { startWith } from "../library/start.js";
import type { Agent } from "../library/types/agent.js";
import type { Caller } from "../rpc/caller.js";
import { type Endpoint, formatEndpoint } from "../runtime/address.js";
import type { Clock } from "../runtime/clock.js";
import { TsagentError } from "../runtime/errors.js";
import { MemoryTransport, type Network } from "./network.js";
import { type ModelServer, SERVER_ADDRESS } from "./server.js";

export interface Placement {
  clock: Clock;
  network: Network;
  server: ModelServer;
  name: string;
  address: Endpoint;
  datacenter: string;
}

/** One agent of the cluster: the library and the agent's core on this thread, with the cluster as their network. */
export class Member {
  readonly started: Promise<Agent>;
  /** The agent has stopped or has failed to start, and the server knows. Never rejects. */
  readonly stopped: Promise<void>;
  agent: Agent | undefined;
  readonly #placement: Placement;
  readonly #transport: MemoryTransport;
  #core: Core | undefined;
  #wasKilled = false;

  constructor(placement: Placement, options: ReadOptions) {
    const { server, name, address, network } = placement;
    this.#placement = placement;
    this.#transport = new MemoryTransport(network, address);
    this.started = startWith(options, this.#launch).then((agent) => (this.agent = agent));
    this.stopped = this.started
      .then(({ closed }) => closed)
      .catch(() => this.#transport.close())
      .then(() => server.noteStopped(name, address.port, this.#wasKilled ? "failed" : "left"));
  }

  /** Stops the agent with no word to anyone. */
  async kill(): Promise<void> {
    if (!this.#core) await this.started.catch(() => {});
    this.#wasKilled = true;
    await this.#core?.close();
    await this.stopped;
  }

  /** Does at once what the agent would do after its backoff, when the server is back. */
  async rejoin(): Promise<void> {
    const membership = this.#core?.membership;
    // The agent's own attempts report a refusal.
    await membership?.join(formatEndpoint(SERVER_ADDRESS)).catch(() => {});
    // This is what has it compare its entries with the catalog now.
    membership?.refuted.emit();
  }

  /** Messages are copied as a MessagePort would, but all agents share one queue, so that their order is certain. */
  readonly #launch: Launch = (events) => {
    let toEngine: (message: ToEngine) => void;
    let isOpen = true;
    const post = <Message>(receive: (message: Message) => void, message: Message): void => {
      const copy = structuredClone(message);
      this.#placement.clock.after(0, () => isOpen && receive(copy));
    };
    const port: EnginePort = {
      on: (_event, listener) => (toEngine = listener),
      postMessage: (message) => post(events.message, message),
    };
    new Engine(port, { startAgent: (...given) => this.#startCore(...given) }).listen();
    return { send: (message) => post(toEngine, message), close: async () => (isOpen = false) };
  };

  async #startCore(options: AgentOptions, surroundings?: Surroundings): Promise<Core> {
    const { clock, server, name, address, datacenter } = this.#placement;
    const placed = {
      ...options,
      node: name,
      datacenter: options.datacenter ?? datacenter,
      join: [formatEndpoint(SERVER_ADDRESS)],
      advertise: formatEndpoint(address),
      allowedCidrs: undefined,
      useStreamingBackend: false,
    };
    const caller: Caller = {
      async call(method, args, callOptions) {
        if (args.PeerName) throw new TsagentError("UNSUPPORTED", "the test cluster has no cluster peers");
        return core.servers.rpc.call(method, args, callOptions);
      },
    };
    const core = await Core.start(placed, {
      ...surroundings,
      clock,
      network: { transport: this.#transport },
      caller,
      dial: (_server, events) => server.dial(events),
    });
    return (this.#core = core);
  }
}
