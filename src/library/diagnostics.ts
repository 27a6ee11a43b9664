import { channel, tracingChannel } from "node:diagnostics_channel";
import type { Cancel } from "../runtime/clock.js";
import type { EngineLink } from "./link.js";
import type { AttemptMessage, OperationMessage } from "./types/observing.js";

/** Publishes on `diagnostics_channel`, on the application's thread, since a channel reaches no other. */
export class Diagnostics {
  readonly #operations = tracingChannel<unknown, OperationMessage>("tsagent:operation");
  readonly #attempts = channel("tsagent:attempt");
  readonly #rpcs = channel("tsagent:rpc");
  readonly #link: EngineLink;
  readonly #node: string;
  #stopRpcFeed: Cancel | undefined;
  #isClosed = false;

  constructor(link: EngineLink, node: string) {
    this.#link = link;
    this.#node = node;
    void link.closed.then(() => (this.#isClosed = true));
    this.#followRpcsIfWanted();
  }

  trace<Result>(operation: string, target: string, run: () => Promise<Result>): Promise<Result> {
    this.#followRpcsIfWanted();
    if (!this.#operations.hasSubscribers) return run();
    return this.#operations.tracePromise(run, { node: this.#node, operation, target });
  }

  /** `method`, traced with its first argument as the target. */
  traced<Args extends [string, ...unknown[]], Result>(
    operation: string,
    method: (...args: Args) => Promise<Result>,
  ): (...args: Args) => Promise<Result> {
    return (...args) => this.trace(operation, args[0], () => method(...args));
  }

  publishAttempt(message: () => Omit<AttemptMessage, "node">): void {
    if (this.#attempts.hasSubscribers) this.#attempts.publish({ node: this.#node, ...message() });
  }

  /** A channel does not tell of a new subscriber, so we look at the start and at each operation. */
  #followRpcsIfWanted(): void {
    if (this.#stopRpcFeed || this.#isClosed || !this.#rpcs.hasSubscribers) return;
    const stop = (): void => {
      this.#stopRpcFeed?.();
      this.#stopRpcFeed = undefined;
    };
    const publish = (rpc: object): void => {
      if (this.#rpcs.hasSubscribers) this.#rpcs.publish({ node: this.#node, ...rpc });
      else stop();
    };
    this.#stopRpcFeed = this.#link.feed("rpc", undefined, publish, stop);
  }
}
