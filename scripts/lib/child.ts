import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { killAtExit } from "./janitor.js";

export interface ChildOptions {
  /** Added to our environment, from which Consul's, Nomad's and tsagent's variables are taken out. */
  env?: Record<string, string | undefined>;
  cwd?: string;
  /** Written to standard input, which is then closed. Without it, standard input stays open. */
  input?: string | Buffer;
}

export interface Exit {
  code: number | null;
  signal: NodeJS.Signals | null;
  stdout: string;
  stderr: string;
  /** Both streams, in the order of arrival. */
  output: string;
}

/** A process in a group of its own, with its output kept. The group never outlives this process. */
export class Child {
  readonly process: ChildProcessWithoutNullStreams;
  readonly exited: Promise<Exit>;
  stdout = "";
  stderr = "";
  output = "";
  running = true;

  constructor(command: string, args: string[], { env, cwd, input }: ChildOptions = {}) {
    // A developer's CONSUL_HTTP_ADDR must not send a test's commands to a real cluster.
    const inherited = Object.entries(process.env).filter(([name]) => !/^(CONSUL|NOMAD|TSAGENT)_/.test(name));
    this.process = spawn(command, args, {
      cwd,
      env: { ...Object.fromEntries(inherited), CHECKPOINT_DISABLE: "1", ...env },
      detached: true,
    });
    const forget = this.process.pid === undefined ? undefined : killAtExit(this.process.pid);
    const keep = (stream: "stdout" | "stderr", text: string): void => {
      this[stream] += text;
      this.output += text;
    };
    this.process.stdout.setEncoding("utf8").on("data", (text: string) => keep("stdout", text));
    this.process.stderr.setEncoding("utf8").on("data", (text: string) => keep("stderr", text));
    this.process.on("error", (error) => keep("stderr", `${error.message}\n`));
    // A process may exit without reading its input.
    this.process.stdin.on("error", () => {});
    if (input !== undefined) this.process.stdin.end(input);
    this.exited = new Promise((resolve) =>
      this.process.on("close", (code, signal) => {
        this.#killGroup();
        this.running = false;
        forget?.();
        resolve({ code, signal, stdout: this.stdout, stderr: this.stderr, output: this.output });
      }),
    );
  }

  get pid(): number {
    return this.process.pid!;
  }

  signal(signal: NodeJS.Signals): void {
    this.process.kill(signal);
  }

  /** Asks the process to end, and waits until it has. */
  stop(signal: NodeJS.Signals = "SIGTERM"): Promise<Exit> {
    this.signal(signal);
    return this.exited;
  }

  /** SIGKILL, for the process and whatever it started. */
  kill(): Promise<Exit> {
    this.#killGroup();
    return this.exited;
  }

  #killGroup(): void {
    if (!this.running || this.process.pid === undefined) return;
    try {
      process.kill(-this.process.pid, "SIGKILL");
    } catch {
      // The group is already empty.
    }
  }
}

/** Runs a command to its end and gives its standard output. A failure throws, with the last of the output. */
export async function run(command: string, args: string[], options: ChildOptions = {}): Promise<string> {
  const { code, stdout, output } = await new Child(command, args, { input: "", ...options }).exited;
  if (code !== 0) throw new Error(`${[command, ...args].join(" ")} failed:\n${output.slice(-2000).trim()}`);
  return stdout;
}
