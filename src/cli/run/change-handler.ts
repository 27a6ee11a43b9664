import { isDeepStrictEqual } from "node:util";
import { isPassing } from "../../catalog/health.js";
import { stringifyJson } from "../../http/messages/json.js";
import { serviceHealthJson } from "../../http/messages/shapes.js";
import type { ReplyOf } from "../../rpc/methods.js";
import { runCommand, shellArgs } from "../../runtime/command.js";
import type { Context } from "../../runtime/context.js";
import { TsagentError } from "../../runtime/errors.js";
import type { Reading } from "../../templates/readings.js";

const TIMEOUT_MS = 60_000;
const LOGGED_OUTPUT_BYTES = 4096;

/** Runs `--on-change`. A run that fails rejects. */
export class ChangeHandler {
  commandPid: number | undefined;
  readonly #context: Context;
  readonly #line: string;
  readonly #signal: AbortSignal;
  /** What each service's last run was given, if it succeeded. */
  readonly #handled = new Map<string, unknown>();

  /** `signal` kills a handler that is running. */
  constructor(context: Context, line: string, signal: AbortSignal) {
    this.#context = context;
    this.#line = line;
    this.#signal = signal;
  }

  /** Does nothing if the handler has already dealt with these instances. */
  async serviceChanged(service: string, { value, reply }: Reading<"services">): Promise<void> {
    if (isDeepStrictEqual(value, this.#handled.get(service))) return;
    this.#handled.delete(service);
    const { Nodes, Index } = reply as ReplyOf<"Health.ServiceNodes">;
    const instances = (Nodes ?? []).filter(isPassing).map((instance) => serviceHealthJson(instance));
    const env = { TSAGENT_CHANGED_SERVICE: service, CONSUL_INDEX: String(Index) };
    await this.#run(service, env, `${stringifyJson(instances)}\n`);
    this.#handled.set(service, value);
  }

  filesChanged(paths: string[]): Promise<void> {
    return this.#run(paths.join(", "), { TSAGENT_CHANGED_FILES: paths.join("\n") }, "");
  }

  async #run(subject: string, env: Record<string, string>, stdin: string): Promise<void> {
    const { clock, log } = this.#context;
    const { exitCode, killed, output } = await runCommand(clock, shellArgs(this.#line), {
      stdin,
      env: { ...env, TSAGENT_COMMAND_PID: String(this.commandPid ?? "") },
      outputMaxSize: LOGGED_OUTPUT_BYTES,
      timeoutMs: TIMEOUT_MS,
      signal: this.#signal,
    });
    if (!killed && exitCode === 0)
      return log.info({ for: subject, output: output || undefined }, "--on-change ran");
    const ending = killed ? "was killed for taking too long" : `failed with status ${exitCode}`;
    const problem = `--on-change for ${subject} ${ending}${output && `: ${output.trimEnd()}`}`;
    throw new TsagentError(killed ? "TIMEOUT" : "INVALID_CONFIG", problem);
  }
}
