import type { Agent } from "../agent/agent.js";

const MAX_WAIT_MS = 1_000;

/**
 * Consul answers a registration only after writing it to the catalog, and scripts count on reading it back. We
 * answer at once, so that writes can share a transaction, and hold the next call to the servers instead.
 */
export class OwnWrites {
  readonly #agent: Agent;
  #waitUntil = 0;
  #landing: Promise<void> | undefined;

  constructor(agent: Agent) {
    this.#agent = agent;
  }

  /** Called after a request has changed local state. */
  note(): void {
    if (this.#agent.local.backlog.size === 0) return;
    this.#waitUntil = this.#agent.context.clock.now() + MAX_WAIT_MS;
    this.#landing = undefined;
  }

  /** Undefined if there is nothing to wait for. It never rejects. */
  landed(): Promise<void> | undefined {
    const { local, context } = this.#agent;
    if (local.backlog.size === 0 || local.backlog.obstacle) return undefined;
    const leftMs = this.#waitUntil - context.clock.now();
    return leftMs > 0 ? (this.#landing ??= this.#wait(leftMs)) : undefined;
  }

  async #wait(ms: number): Promise<void> {
    const { local, context } = this.#agent;
    const timeUp = new AbortController();
    const cancelTimer = context.clock.after(ms, () => timeUp.abort());
    for (const change of local.backlog.changes())
      await local.backlog.accepted(change, timeUp.signal).catch(() => {});
    cancelTimer();
  }
}
