import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import type { Clock } from "../../runtime/clock.js";
import { signalGroup, startFailure } from "../../runtime/command.js";
import { settlesWithin } from "../../runtime/wait.js";

/** As a shell reports it. */
export function statusOfSignal(signal: NodeJS.Signals): number {
  return 128 + constants.signals[signal];
}

/** The wrapped command. */
export class Child {
  /** Its exit status. */
  readonly exited: Promise<number>;
  readonly #process: ChildProcess;

  static async start([program = "", ...args]: string[]): Promise<Child> {
    // Node makes a pipe non-blocking when it first uses it, as closing any socket does, and the command shares
    // these pipes. Spawning makes them blocking again, so that first use must come before it.
    void [process.stdout, process.stderr];
    try {
      // In its own group, so that a signal to ours, such as Ctrl-C, does not reach it ahead of the drain.
      const child = new Child(
        spawn(program, args, { stdio: "inherit", detached: process.platform !== "win32" }),
      );
      await once(child.#process, "spawn");
      return child;
    } catch (error) {
      throw startFailure(program, error);
    }
  }

  private constructor(child: ChildProcess) {
    this.#process = child;
    // A signal that cannot be delivered is no reason to stop supervising.
    child.on("error", () => {});
    this.exited = new Promise((resolve) =>
      child.on("exit", (code, signal) => {
        // What it leaves behind would go on serving, unlisted.
        signalGroup(child, "SIGTERM");
        resolve(code ?? statusOfSignal(signal!));
      }),
    );
  }

  get pid(): number {
    return this.#process.pid!;
  }

  signal(signal: NodeJS.Signals): void {
    this.#process.kill(signal);
  }

  /** Signals it, and kills it with its children if it outlasts the timeout. Resolves to whether it ended in time. */
  async stop(clock: Clock, signal: NodeJS.Signals, timeoutMs: number): Promise<boolean> {
    this.signal(signal);
    if (await settlesWithin(clock, timeoutMs, this.exited)) return true;
    signalGroup(this.#process, "SIGKILL");
    return false;
  }
}
