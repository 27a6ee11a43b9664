import type { Agent } from "../../agent/agent.js";
import { stringifyJson } from "../../http/messages/json.js";
import { serviceHealthJson } from "../../http/messages/shapes.js";
import type { ServiceHealth, Uint64 } from "../../rpc/types.js";
import type { Cancel } from "../../runtime/clock.js";
import { runCommand, shellArgs } from "../../runtime/command.js";
import { messageOf } from "../../runtime/errors.js";
import { SerialQueue } from "../../runtime/serial-queue.js";
import { sleep } from "../../runtime/wait.js";
import { watchHealthy } from "./dependencies.js";

const TIMEOUT_MS = 60_000;
const LOGGED_OUTPUT_BYTES = 4096;
/** Handlers often send SIGHUP, which ends a command that has not yet set up its own signal handlers. */
const COMMAND_GRACE_MS = 1_000;

interface Change {
  instances: ServiceHealth[];
  index: Uint64;
}

/** Runs `--on-change`, one run at a time. Changes that come meanwhile are folded into one run for each service. */
export class ChangeHandler {
  readonly #agent: Agent;
  readonly #line: string;
  readonly #unwatch: Cancel[];
  readonly #pending = new Map<string, Change>();
  /** What the handler was last given for each service. */
  readonly #handled = new Map<string, string>();
  readonly #stopping = new AbortController();
  readonly #queue = new SerialQueue();
  #commandPid = "";

  constructor(agent: Agent, services: string[], line: string) {
    this.#agent = agent;
    this.#line = line;
    this.#unwatch = services.map((service) =>
      watchHealthy(agent, service, (instances, index) => {
        if (!this.#pending.has(service)) this.#enqueue(() => this.#handle(service));
        this.#pending.set(service, { instances, index });
      }),
    );
  }

  /** Calls `start` once the changes so far are handled, and holds later ones until its command has settled in. */
  startCommand<Command extends { pid: number }>(start: () => Promise<Command>): Promise<Command> {
    const starting = this.#queue.run(start);
    this.#enqueue(async () => {
      const command = await starting.catch(() => undefined);
      this.#commandPid = String(command?.pid ?? "");
      await sleep(this.#agent.context.clock, COMMAND_GRACE_MS, this.#stopping.signal);
    });
    return starting;
  }

  /** Kills a handler that is running. */
  stop(): void {
    for (const unwatch of this.#unwatch) unwatch();
    this.#stopping.abort();
  }

  #enqueue(task: () => Promise<void>): void {
    this.#queue.run(task).catch((error: unknown) => {
      if (!this.#stopping.signal.aborted)
        this.#agent.context.log.error({ error: messageOf(error) }, "--on-change cannot run");
    });
  }

  async #handle(service: string): Promise<void> {
    const { clock, log } = this.#agent.context;
    const { instances, index } = this.#pending.get(service)!;
    this.#pending.delete(service);
    const fingerprint = fingerprintOf(instances);
    if (fingerprint === this.#handled.get(service)) return;
    this.#handled.set(service, fingerprint);

    const { signal } = this.#stopping;
    const { exitCode, killed, output } = await runCommand(clock, shellArgs(this.#line), {
      stdin: `${stringifyJson(instances.map((instance) => serviceHealthJson(instance)))}\n`,
      env: {
        TSAGENT_CHANGED_SERVICE: service,
        TSAGENT_COMMAND_PID: this.#commandPid,
        CONSUL_INDEX: String(index),
      },
      outputMaxSize: LOGGED_OUTPUT_BYTES,
      timeoutMs: TIMEOUT_MS,
      signal,
    });
    if (signal.aborted) return;
    const fields = { service, instances: instances.length, output: output || undefined };
    if (killed) log.warn(fields, "--on-change timed out, and was killed");
    else if (exitCode !== 0) log.warn({ ...fields, status: exitCode }, "--on-change failed");
    else log.info(fields, "--on-change ran");
  }
}

/** What callers of the instances depend on. A check's output, or an index that moved, is no change. */
function fingerprintOf(instances: ServiceHealth[]): string {
  const each = instances.map(({ Node, Service: { ID, Address, Port, Tags, Meta, Weights } }) =>
    JSON.stringify([
      Node.Node,
      ID,
      Address || Node.Address,
      Port,
      Tags ?? [],
      Object.entries(Meta ?? {}).sort(),
      Weights?.Passing,
    ]),
  );
  return each.sort().join();
}
