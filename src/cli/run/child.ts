import { spawn } from "node:child_process";
import type { Cancel, Clock } from "../../runtime/clock.js";
import { withheldNodeOptions } from "../../runtime/environment.js";
import { type Program, sendSignal, startProgram } from "../../runtime/program.js";
import { settlesWithin, sleep } from "../../runtime/wait.js";
import { isGroupRunning } from "./processes.js";

const GROUP_POLL_MS = 25;

/** The wrapped command. */
export class Child {
  readonly pid: number;
  /** Its exit status. Others of its process group may still be running. */
  readonly exited: Promise<number>;
  readonly #program: Program;
  readonly #dismissWatchdog: Cancel;
  #hasExited = false;

  /** `descriptors` are passed on beside the standard streams. */
  static async start(command: string[], descriptors: number[]): Promise<Child> {
    // Node makes a pipe non-blocking when it first uses it, as closing any socket does, and the command shares
    // these pipes. Spawning makes them blocking again, so that first use must come before it.
    void [process.stdout, process.stderr];
    const nodeOptions = withheldNodeOptions();
    const env = nodeOptions === undefined ? {} : { NODE_OPTIONS: nodeOptions };
    return new Child(await startProgram(command, { descriptors }, env));
  }

  private constructor(program: Program) {
    this.#program = program;
    this.pid = program.pid;
    this.exited = program.exited.finally(() => (this.#hasExited = true));
    this.#dismissWatchdog = stopGroupWhenWeDie(program.pid);
  }

  signal(signal: NodeJS.Signals): void {
    if (!this.#hasExited) sendSignal(this.pid, signal);
  }

  /**
   * Waits for the command, then sends SIGTERM to what is left of its group and waits for that too. Kills them all
   * once `timeoutMs` has passed. Resolves to whether they ended in time.
   */
  async finish(clock: Clock, timeoutMs: number): Promise<boolean> {
    const deadline = clock.now() + timeoutMs;
    if (await settlesWithin(clock, timeoutMs, this.exited)) this.#program.signalGroup("SIGTERM");
    while (clock.now() < deadline && isGroupRunning(this.pid)) await sleep(clock, GROUP_POLL_MS);
    const hasEnded = this.#hasExited && !isGroupRunning(this.pid);
    if (!hasEnded) this.#program.signalGroup("SIGKILL");
    this.#dismissWatchdog();
    return hasEnded;
  }
}

/** If we are killed, the command would go on unlisted and hold its port. A shell sees our end of its input close. */
function stopGroupWhenWeDie(group: number): Cancel {
  const watchdog = spawn("/bin/sh", ["-c", `read -r _; kill -s TERM -- -${group}`], {
    stdio: ["pipe", "ignore", "ignore"],
    env: {},
    detached: true,
  });
  // An image with no shell is a container, whose processes end with its first one.
  watchdog.on("error", () => {});
  return () => void watchdog.kill("SIGKILL");
}
