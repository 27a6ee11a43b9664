// Starts other programs. Node alone gets three things wrong, so where it can, a parent starts them and waits:
// - Node reports a death by a real-time signal as exit status 0.
// - Its "pipes" are sockets, which Linux refuses to open as /dev/stdin, /dev/stdout or /dev/stderr.
// - It raises the limit on open files, and cannot lower it again for a child.
// That parent is a shell, or in the single executable src/launcher/parent.c.
import type { ChildProcess, StdioOptions } from "node:child_process";
import { once } from "node:events";
import { accessSync, constants, realpathSync, statSync } from "node:fs";
import { resolve } from "node:path";
import type { Readable } from "node:stream";
import { inheritedEnvironment, isSingleExecutable, originalOpenFilesLimit } from "./environment.js";
import { errnoOf, messageOf, TsagentError } from "./errors.js";
import { realTimeNumberOf } from "./real-time-signals.js";

export type Streams =
  /** It reads `input`, and `onOutput` gets its stdout and stderr. */
  | { input: string | undefined; onOutput(chunk: Buffer): void }
  /** It shares our standard streams, and these further descriptors. */
  | { descriptors: number[] };

/** A running program, which leads a session and a process group of its own. */
export interface Program {
  readonly pid: number;
  /** Its exit status, or 128 + n if signal n ended it. */
  readonly exited: Promise<number>;
  /** Resolves once it has exited, and whatever it started has closed its output too. */
  readonly closed: Promise<void>;
  /** Signals it and everything in its group. */
  signalGroup(signal: NodeJS.Signals): void;
  /** Stops waiting for output, which a descendant that has left the group could hold open for good. */
  abandon(): void;
}

const SYSTEM_PATH = "/usr/bin:/bin";
/** The highest descriptor that dash can redirect. */
const DASH_MAX_DESCRIPTOR = 9;
/** How long an abandoned parent has to reap its children. Killed at once, it would leave zombies under a PID 1. */
const REAP_MS = 1_000;

/** As a shell reports it. */
export function statusOfSignal(signal: NodeJS.Signals): number {
  return 128 + (realTimeNumberOf(signal) ?? process.getBuiltinModule("node:os").constants.signals[signal]);
}

/** Runs `args` as they are: no shell interprets them. `addedEnv` goes on top of what it inherits. */
export async function startProgram(
  args: string[],
  streams: Streams,
  addedEnv: NodeJS.ProcessEnv = {},
): Promise<Program> {
  const [name = ""] = args;
  const env = { ...inheritedEnvironment(), ...addedEnv };
  try {
    // Node says best why a program cannot start.
    if (!findProgram(name, env.PATH)) return await startDirectly(args, streams, env);
    if (isSingleExecutable()) return await startUnderLauncher(args, streams, env);
    const shell = shellFor(streams, env);
    return await (shell ? startUnderShell(shell, args, streams, env) : startDirectly(args, streams, env));
  } catch (error) {
    throw startFailure(name, error);
  }
}

async function startDirectly(args: string[], streams: Streams, env: NodeJS.ProcessEnv): Promise<Program> {
  const stdio = "descriptors" in streams ? sharing(streams.descriptors) : [stdinFor(streams), "pipe", "pipe"];
  const child = await spawnDetached(args, stdio as StdioOptions, env);
  connect(child, streams, [child.stdout, child.stderr]);
  return {
    pid: child.pid!,
    exited: once(child, "exit").then(([code, signal]) => code ?? (signal ? statusOfSignal(signal) : 128)),
    closed: once(child, "close").then(() => {}),
    signalGroup: (signal) => void (sendSignal(-child.pid!, signal) || child.kill(signal)),
    abandon: () => child.stdio.forEach((stream) => stream?.destroy()),
  };
}

async function startUnderLauncher(
  args: string[],
  streams: Streams,
  env: NodeJS.ProcessEnv,
): Promise<Program> {
  const isShared = "descriptors" in streams;
  const [reportsAt] = spareDescriptors(isShared ? streams.descriptors : []);
  const stdio = isShared
    ? sharing([...streams.descriptors, reportsAt])
    : [stdinFor(streams), "pipe", "ignore"];
  stdio[reportsAt] = "pipe";
  const mode = isShared ? "shared" : streams.input === undefined ? "piped" : "piped-with-input";
  // This path still leads to our file after an upgrade has replaced it.
  const parent = await spawnDetached(
    ["/proc/self/exe", String(reportsAt), mode, ...args],
    stdio as StdioOptions,
    { ...env, TSAGENT_LAUNCHER_OPEN_FILES: originalOpenFilesLimit()?.toString() },
    "tsagent-parent",
  );
  return programUnder(parent, streams, reportsAt);
}

/** The shell reports on its own standard error. */
async function startUnderShell(
  shell: string[],
  args: string[],
  streams: Streams,
  env: NodeJS.ProcessEnv,
): Promise<Program> {
  const limit = originalOpenFilesLimit();
  const becomeProgram = [
    limit ? `ulimit -Sn ${limit}` : "",
    // systemd addresses the sockets that it hands over to one process.
    env.LISTEN_PID === String(process.pid) ? "LISTEN_PID=$$" : "",
    "echo pid $$ >&2",
  ];
  let script = `${findProgram("setsid")} "$@"; echo status $? >&2`;
  let stdio: (number | string)[];
  let reportsAt = 2;
  if ("descriptors" in streams) {
    // Our stderr starts out as descriptor 2, since Node makes only the first three blocking again.
    const [stderr, reports] = spareDescriptors(streams.descriptors);
    stdio = sharing([...streams.descriptors, reports]);
    stdio[reports] = "pipe";
    reportsAt = reports;
    script = `exec ${stderr}>&2; exec 2>&${reports}; exec ${reports}>&-; ${script}`;
    becomeProgram.push(`exec 2>&${stderr}`, `exec ${stderr}>&-`, 'exec "$@"');
  } else {
    const cat = findProgram("cat");
    stdio = [stdinFor(streams), "pipe", "pipe"];
    script = `${streams.input === undefined ? "" : `${cat} | `}{ ${script}; } | ${cat}`;
    becomeProgram.push('exec "$@" 2>&1');
  }
  const inner = [...shell, "-c", becomeProgram.join("\n"), "tsagent", ...args];
  const child = await spawnDetached(
    [...shell, "-c", script, "tsagent", ...inner],
    stdio as StdioOptions,
    env,
  );
  return programUnder(child, streams, reportsAt);
}

/** The parent tells us the program's process ID, and later its status, on the descriptor `reportsAt`. */
async function programUnder(parent: ChildProcess, streams: Streams, reportsAt: number): Promise<Program> {
  connect(parent, streams, [parent.stdout]);
  const closed = once(parent, "close").then(() => {});
  const reports = (parent.stdio[reportsAt] as Readable).setEncoding("utf8");
  const exited = reported(reports, "status").then((status) => status ?? statusOfSignal("SIGKILL"));
  const pid = await reported(reports, "pid");
  if (pid === undefined) throw new Error(`${parent.spawnargs[0]} could not start it`);
  return {
    pid,
    exited,
    closed,
    signalGroup: (signal) => void sendSignal(-pid, signal),
    abandon() {
      const timer = setTimeout(() => sendSignal(-parent.pid!, "SIGKILL"), REAP_MS);
      void closed.then(() => clearTimeout(timer));
    },
  };
}

/** The number that follows `word` in the parent's reports, or undefined if it ends without saying. */
function reported(reports: Readable, word: string): Promise<number | undefined> {
  let text = "";
  return new Promise((resolve) => {
    reports.on("close", () => resolve(undefined));
    reports.on("data", (chunk: string) => {
      text += chunk;
      const found = new RegExp(`^${word} (\\d+)\n`, "m").exec(text);
      if (found) resolve(Number(found[1]));
    });
  });
}

/** A shell that passes everything on unchanged, if the system has one and the tools that its script needs. */
function shellFor(streams: Streams, env: NodeJS.ProcessEnv): string[] | undefined {
  const sh = findProgram("sh");
  if (!sh || !findProgram("setsid") || !findProgram("cat")) return undefined;
  // dash drops variables with names such as discovery.type.
  const dashWillDo =
    Object.keys(env).every((name) => /^[a-z_]\w*$/i.test(name)) &&
    !("descriptors" in streams && spareDescriptors(streams.descriptors)[1] > DASH_MAX_DESCRIPTOR);
  if (dashWillDo || !realpathSync(sh).endsWith("/dash")) return [sh];
  const bash = findProgram("bash");
  // With these flags it reads no start-up file.
  return bash ? [bash, "--norc", "-p"] : undefined;
}

function findProgram(name: string, path = SYSTEM_PATH): string | undefined {
  const candidates = name.includes("/") ? [name] : path.split(":").map((folder) => resolve(folder, name));
  return candidates.find((candidate) => {
    try {
      accessSync(candidate, constants.X_OK);
      return statSync(candidate).isFile();
    } catch {
      return false;
    }
  });
}

/** The two lowest free numbers. */
function spareDescriptors(taken: number[]): [number, number] {
  const freeFrom = (fd: number): number => (taken.includes(fd) ? freeFrom(fd + 1) : fd);
  const first = freeFrom(3);
  return [first, freeFrom(first + 1)];
}

/** Node's `stdio` for passing on the standard streams and these descriptors, each under its own number. */
function sharing(descriptors: number[]): (number | string)[] {
  const length = Math.max(2, ...descriptors) + 1;
  return Array.from({ length }, (_, fd) => (fd <= 2 || descriptors.includes(fd) ? fd : "ignore"));
}

function stdinFor({ input }: { input: string | undefined }): string {
  return input === undefined ? "ignore" : "pipe";
}

function connect(child: ChildProcess, streams: Streams, outputs: (Readable | null)[]): void {
  if ("descriptors" in streams) return;
  for (const output of outputs) output!.on("data", streams.onOutput);
  // A program need not read its input.
  child.stdin?.on("error", () => {}).end(streams.input);
}

/** In a session of its own, where a signal to our group, such as Ctrl-C, does not reach it. */
async function spawnDetached(
  [program = "", ...args]: string[],
  stdio: StdioOptions,
  env: NodeJS.ProcessEnv,
  argv0 = program,
): Promise<ChildProcess> {
  const { spawn } = process.getBuiltinModule("node:child_process");
  const child = spawn(program, args, { stdio, env, argv0, detached: process.platform !== "win32" });
  await once(child, "spawn");
  return child;
}

/** Whether it was delivered. A negative `pid` is a process group, and signal 0 only tests for one. */
export function sendSignal(pid: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(pid, realTimeNumberOf(signal) ?? signal);
  } catch {
    return false;
  }
}

/** In the words of Go's os/exec, which is what operators search for. */
function startFailure(program: string, error: unknown): TsagentError {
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
