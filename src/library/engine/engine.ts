import type { MessagePort } from "node:worker_threads";
import { Agent } from "../../agent/agent.js";
import { TsagentError } from "../../runtime/errors.js";
import { type Logger, silentLogger } from "../../runtime/logger.js";
import {
  type FromEngine,
  LOG_ID,
  LOG_LEVELS,
  type LogLevel,
  type Setup,
  type Started,
  type ToEngine,
  toErrorData,
} from "../protocol.js";
import { asLibraryOption } from "../wording.js";
import { type Call, Calls } from "./calls.js";
import { JoinGate } from "./join-gate.js";
import { lineDialerOver } from "./line-dialer.js";
import { sendNotices } from "./notices.js";
import { Outbox } from "./outbox.js";

export interface Listeners extends Omit<Started, "node"> {
  reload(): Promise<void>;
  close(): Promise<void>;
}

export type StartListeners = (agent: Agent, setup: Setup) => Promise<Listeners>;

/** As much of a MessagePort as the engine uses. */
export interface EnginePort {
  on(event: "message", listener: (message: ToEngine) => void): unknown;
  postMessage(message: FromEngine): void;
}

interface EngineOptions {
  startListeners?: StartListeners;
  /** Only in a worker: the way to the thread that keeps our lifelines. */
  linePort?: MessagePort;
  /** The test cluster's, which gives the agent a network in memory. */
  startAgent?: typeof Agent.start;
}

/** Made when first asked for: most calls, heartbeats among them, need neither a signal nor an outbox. */
class RunningCall implements Call<unknown> {
  #aborter: AbortController | undefined;
  outbox: Outbox | undefined;

  constructor(private readonly newOutbox: () => Outbox) {}

  get signal(): AbortSignal {
    return (this.#aborter ??= new AbortController()).signal;
  }

  get items(): Outbox {
    return (this.outbox ??= this.newOutbox());
  }

  abort(reason?: TsagentError): void {
    this.#aborter?.abort(reason);
  }
}

/** Runs one agent for whoever holds the other end of `port`, on another thread or on this one. */
export class Engine {
  readonly #port: EnginePort;
  readonly #options: EngineOptions;
  readonly #running = new Map<number, RunningCall>();
  readonly #post = (message: FromEngine): void => this.#port.postMessage(message);
  readonly #logLines = new Outbox(LOG_ID, this.#post);
  #calls: Calls | undefined;

  constructor(port: EnginePort, options: EngineOptions) {
    this.#port = port;
    this.#options = options;
  }

  listen(): void {
    this.#port.on("message", (message: ToEngine) => {
      if (message.type === "start") void this.#live(message.setup);
      else if (message.type === "call") void this.#answer(message);
      else if (message.type === "cancel") this.#running.get(message.id)?.abort();
      else (message.id === LOG_ID ? this.#logLines : this.#running.get(message.id)?.outbox)?.flush();
    });
  }

  async #live(setup: Setup): Promise<void> {
    const { startAgent = Agent.start, startListeners, linePort } = this.#options;
    let agent: Agent | undefined;
    let listeners: Listeners | undefined;
    let failure: unknown;
    try {
      // `retryMax` is for the first start, and must not end an application's agent that has only changed workers.
      const options = setup.restore ? { ...setup.agent, retryMax: 0 } : setup.agent;
      agent = await startAgent(options, {
        log: this.#logger(setup.logLevel),
        nameSetting: asLibraryOption,
        credentials: setup.credentials,
        network: { lineDialer: linePort && lineDialerOver(linePort) },
      });
      const gate = new JoinGate(agent);
      // Before any I/O, so that the first comparison with the catalog finds everything back in place.
      if (setup.restore) agent.registry.takeOver(setup.restore);
      sendNotices(agent, (notice) => this.#post({ type: "notice", notice }));
      agent.credentialFiles.problems.on((problem) => this.#reportOnce(problem));
      agent.enrolment?.warnings.on((problem) => this.#reportOnce(problem));
      listeners = await startListeners?.(agent, setup);
      // A refusal fails the first start only. A running application hears of it as a problem.
      await gate.firstOutcome().catch((refusal: unknown) => setup.restore ?? Promise.reject(refusal));

      this.#calls = new Calls({ agent, gate, reloadListeners: async () => listeners?.reload() });
      const { node: name, nodeId: id, datacenter, host: address, port } = agent.identity;
      const { httpAddress, dnsEndpoint } = listeners ?? {};
      this.#post({
        type: "started",
        started: { node: { name, id, datacenter, address, port }, httpAddress, dnsEndpoint },
      });
      const reason = await agent.stopped;
      if (reason) this.#reportOnce(reason);
    } catch (error) {
      failure = error;
      await (setup.restore ? agent?.close() : agent?.leave());
    }
    this.#calls = undefined;
    for (const call of this.#running.values())
      call.abort(new TsagentError("CLOSED", "the agent has stopped"));
    await listeners?.close();
    this.#logLines.flush();
    this.#post({ type: "stopped", error: failure ? toErrorData(failure) : undefined });
  }

  async #answer({ id, name, args }: ToEngine & { type: "call" }): Promise<void> {
    // The application fails whatever is unanswered when it hears that we have stopped.
    if (!this.#calls) return;
    const call = new RunningCall(() => new Outbox(id, this.#post));
    const calls = this.#calls as unknown as Record<string, (args: unknown, call: Call) => unknown>;
    this.#running.set(id, call);
    try {
      this.#post({ type: "result", id, value: await calls[name]!(args, call) });
    } catch (error) {
      call.outbox?.flush();
      this.#post({ type: "result", id, error: toErrorData(error) });
    } finally {
      this.#running.delete(id);
    }
  }

  #reportOnce(problem: TsagentError): void {
    this.#post({ type: "notice", notice: { type: "incident", error: toErrorData(problem) } });
  }

  #logger(lowest: LogLevel | undefined): Logger {
    const logger = { ...silentLogger };
    for (const level of lowest ? LOG_LEVELS.slice(LOG_LEVELS.indexOf(lowest)) : []) {
      logger[level] = (fields, message) => this.#logLines.add([level, fields, message]);
    }
    return logger;
  }
}
