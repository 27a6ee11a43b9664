import type { Cancel } from "../../runtime/clock.js";
import type { Context } from "../../runtime/context.js";
import { sleep } from "../../runtime/wait.js";
import type { Child } from "./child.js";
import type { RunPlan } from "./flags.js";
import type { Listing } from "./listing.js";

/**
 * Handles the signals that stop some programs and not others: SIGQUIT stops nginx, and makes Java print its threads.
 * The services are drained first, as for SIGTERM, but the command is never killed and may be listed again.
 */
export class Drain {
  readonly #context: Context;
  readonly #plan: RunPlan;
  readonly #listing: Listing;
  readonly #child: Child;
  /** The signals that wait for the drain to end. */
  readonly #held = new Set<NodeJS.Signals>();
  /** Set from passing a signal on until the services are listed again. */
  #cancelRestore: Cancel | undefined;
  #isClosed = false;

  constructor(context: Context, plan: RunPlan, listing: Listing, child: Child) {
    this.#context = context;
    this.#plan = plan;
    this.#listing = listing;
    this.#child = child;
  }

  async handle(signal: NodeJS.Signals): Promise<void> {
    const { clock, log } = this.#context;
    const isDraining = this.#held.size > 0;
    this.#held.add(signal);
    if (isDraining) return;
    if (this.#cancelRestore) {
      this.#cancelRestore();
    } else {
      log.info({ signal }, "draining, as this signal may stop the command");
      if (await this.#listing.takeOut()) await sleep(clock, this.#plan.drainMs);
    }
    for (const held of this.#held) this.#child.signal(held);
    this.#held.clear();
    this.#cancelRestore = clock.after(this.#plan.stopTimeoutMs, () => this.#restore());
  }

  /** Signals are still passed on, but nothing is listed again. */
  close(): void {
    this.#isClosed = true;
  }

  #restore(): void {
    if (this.#isClosed) return;
    this.#cancelRestore = undefined;
    this.#context.log.info({}, "the command has outlived the signal");
    this.#listing.restore();
  }
}
