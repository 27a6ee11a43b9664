import type { ChildProcess } from "node:child_process";
import { errnoOf, messageOf, TsagentError } from "./errors.js";
import { OutputTail } from "./output-tail.js";
import type { Clock } from "./clock.js";

export interface CommandOptions {
  /** How much of the end of its stdout and stderr is kept. */
  outputMaxSize: number;
  stdin?: string;
  /** Added to our own environment. */
  env?: Record<string, string>;
  /** When this passes, or `signal` fires, the command is killed with its children. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

export interface CommandResult {
  /** Null if a signal ended it. */
  exitCode: number | null;
  /** Whether we ended it. */
  killed: boolean;
  output: string;
}

/** The arguments that run `line` in the user's shell, as Consul does for a handler given as one string. */
export function shellArgs(line: string): string[] {
  if (process.platform === "win32") return [process.env.ComSpec ?? "cmd.exe", "/d", "/c", line];
  return [process.env.SHELL || "/bin/sh", "-c", line];
}

/** Runs `args` without a shell, in a process group of its own. Rejects only if it cannot be started. */
export function runCommand(clock: Clock, args: string[], options: CommandOptions): Promise<CommandResult> {
  const { signal, stdin, timeoutMs } = options;
  if (signal?.aborted) return Promise.resolve({ exitCode: null, killed: true, output: "" });
  const [program = "", ...rest] = args;

  return new Promise<CommandResult>((resolve, reject) => {
    const child = process.getBuiltinModule("node:child_process").spawn(program, rest, {
      detached: process.platform !== "win32",
      env: { ...process.env, ...options.env },
      stdio: [stdin === undefined ? "ignore" : "pipe", "pipe", "pipe"],
    });
    child.on("error", reject);
    if (child.pid === undefined) return;

    const tail = new OutputTail(options.outputMaxSize);
    const outputs = [child.stdout!, child.stderr!];
    for (const output of outputs) output.on("data", (chunk: Buffer) => tail.add(chunk));
    // A command need not read its input.
    child.stdin?.on("error", () => {}).end(stdin);

    let killed = false;
    const kill = (): void => {
      killed = true;
      signalGroup(child, "SIGKILL");
      // A descendant that has left the group could hold these open for good.
      for (const output of outputs) output.destroy();
    };
    const cancelTimeout = timeoutMs === undefined ? undefined : clock.after(timeoutMs, kill);
    signal?.addEventListener("abort", kill);
    child.on("close", (exitCode) => {
      cancelTimeout?.();
      signal?.removeEventListener("abort", kill);
      resolve({ exitCode, killed, output: describeOutput(tail) });
    });
  }).catch((error: unknown) => {
    throw startFailure(program, error);
  });
}

/** Signals a child that was spawned `detached`, and everything that it started. */
export function signalGroup(child: ChildProcess, signal: NodeJS.Signals): void {
  try {
    process.kill(-child.pid!, signal);
  } catch {
    // The group is gone already, or this system has none.
    child.kill(signal);
  }
}

/** In the words of Go's os/exec, which is what operators search for. */
export function startFailure(program: string, error: unknown): TsagentError {
  const errno = errnoOf(error);
  const reasons: Record<string, string> = {
    ENOENT: "no such file or directory",
    EACCES: "permission denied",
  };
  const message =
    errno === "ENOENT" && !program.includes("/")
      ? `exec: ${JSON.stringify(program)}: executable file not found in $PATH`
      : `fork/exec ${program}: ${reasons[errno ?? ""] ?? messageOf(error)}`;
  return new TsagentError(errno === "ENOENT" ? "NOT_FOUND" : "INVALID_ARGUMENT", message, { cause: error });
}

function describeOutput(tail: OutputTail): string {
  if (tail.totalBytes <= tail.maxBytes) return tail.text();
  return `Captured ${tail.maxBytes} of ${tail.totalBytes} bytes\n...\n${tail.text()}`;
}
