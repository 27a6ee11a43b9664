import { Child, type ChildOptions } from "../../scripts/lib/child.js";
import { defer } from "./cleanup.js";
import { eventually } from "./eventually.js";
import type { Host } from "./network.js";

export interface ProcessOptions extends ChildOptions {
  /** The test network's host to run on. */
  host?: Host;
}

class TestProcess extends Child {
  /** Waits until the output holds `pattern`. */
  async waitForOutput(pattern: string | RegExp, timeoutMs?: number) {
    const isThere = () =>
      typeof pattern === "string" ? this.output.includes(pattern) : pattern.test(this.output);
    await this.whileRunning(() => {
      if (!isThere()) throw new Error(`the output lacks ${pattern}`);
    }, timeoutMs);
  }

  /** `eventually`, but it gives up when the process exits, and its error shows the output. */
  async whileRunning(check: () => unknown, timeoutMs?: number) {
    try {
      let isMet = false;
      await eventually(
        async () => {
          if (!this.running) return true;
          return (isMet = (await check()) !== false);
        },
        { timeoutMs },
      );
      if (!isMet && (await check()) === false) throw new Error(`still false: ${check}`);
    } catch (cause) {
      const state = this.running ? "is running" : "has exited";
      const command = this.process.spawnargs.join(" ");
      throw new Error(`${cause.message}\n${command} ${state}:\n${this.output.slice(-6000)}`, { cause });
    }
  }
}

export type { TestProcess };

/** Starts a process, which is killed when the test ends. */
export function spawnProcess(command: string, args: string[], options: ProcessOptions = {}) {
  const child = options.host
    ? new TestProcess("ip", options.host.commandFor(command, args), options)
    : new TestProcess(command, args, options);
  defer(() => child.kill());
  return child;
}

/** Runs a process to its end, whatever its exit code. */
export function runProcess(command: string, args: string[], options: ProcessOptions = {}) {
  return spawnProcess(command, args, { input: "", ...options }).exited;
}
