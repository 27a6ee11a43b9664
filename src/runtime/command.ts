import type { Clock } from "./clock.js";
import { OutputTail } from "./output-tail.js";
import { startProgram, statusOfSignal } from "./program.js";

export interface CommandOptions {
  /** How much of the end of its stdout and stderr is kept. */
  outputMaxSize: number;
  stdin?: string;
  /** Added to the environment that it inherits. */
  env?: Record<string, string>;
  /** When this passes, or `signal` fires, the command is killed with its children. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

export interface CommandResult {
  /** 128 + n if signal n ended it. */
  exitCode: number;
  /** Whether we ended it. */
  killed: boolean;
  output: string;
}

/** The arguments that run `line` in the user's shell, as Consul does for a handler given as one string. */
export function shellArgs(line: string): string[] {
  if (process.platform === "win32") return [process.env.ComSpec ?? "cmd.exe", "/d", "/c", line];
  return [process.env.SHELL || "/bin/sh", "-c", line];
}

/** Runs `args` to their end, and collects the output. Rejects only if the program cannot be started. */
export async function runCommand(
  clock: Clock,
  args: string[],
  options: CommandOptions,
): Promise<CommandResult> {
  const { signal, stdin, timeoutMs } = options;
  if (signal?.aborted) return { exitCode: statusOfSignal("SIGKILL"), killed: true, output: "" };
  const tail = new OutputTail(options.outputMaxSize);
  const program = await startProgram(
    args,
    { input: stdin, onOutput: (chunk) => tail.add(chunk) },
    options.env,
  );

  let killed = false;
  const kill = (): void => {
    killed = true;
    program.signalGroup("SIGKILL");
    program.abandon();
  };
  const cancelTimeout = timeoutMs === undefined ? undefined : clock.after(timeoutMs, kill);
  signal?.addEventListener("abort", kill);
  if (signal?.aborted) kill();
  await program.closed;
  cancelTimeout?.();
  signal?.removeEventListener("abort", kill);
  return { exitCode: await program.exited, killed, output: describeOutput(tail) };
}

function describeOutput(tail: OutputTail): string {
  if (tail.totalBytes <= tail.maxBytes) return tail.text();
  return `Captured ${tail.maxBytes} of ${tail.totalBytes} bytes\n...\n${tail.text()}`;
}
