import type { Agent } from "../../agent/agent.js";
import type { Cancel } from "../../runtime/clock.js";
import { hasCode, TsagentError } from "../../runtime/errors.js";
import { waitFor } from "../../runtime/wait.js";

/** How long the start waits to hear how the first attempt went. */
const FIRST_OUTCOME_MS = 2_000;
/** How long a call that needs a server waits for the first join. */
const FIRST_JOIN_MS = 10_000;

/** The waits that depend on being in the pool. Each rejects when the pool refuses us, which waiting cannot mend. */
export class JoinGate {
  readonly #agent: Agent;
  #hasJoined = false;

  constructor(agent: Agent) {
    this.#agent = agent;
    this.#observe(() => (this.#hasJoined ||= this.#isJoined()));
  }

  /** Ends with the first attempt to join, however it went, or when that takes long. */
  firstOutcome(): Promise<void> {
    const { membership, settings } = this.#agent;
    const isOver = (): boolean =>
      !settings.join?.length || membership.state.phase === "member" || membership.state.problem !== undefined;
    return this.#until(isOver, undefined, FIRST_OUTCOME_MS);
  }

  joined(signal: AbortSignal): Promise<void> {
    return this.#until(() => this.#isJoined(), signal);
  }

  /** Holds a call back until the first join. In a later outage, a prompt error serves callers better. */
  async admit(signal: AbortSignal): Promise<void> {
    if (this.#hasJoined) return;
    await this.#until(() => this.#hasJoined, signal, FIRST_JOIN_MS);
    if (this.#hasJoined) return;
    const reason = this.#agent.notReadyReason();
    throw new TsagentError("NO_SERVERS", `no server was found within ${FIRST_JOIN_MS / 1000} s: ${reason}`);
  }

  unlessRefused(work: Promise<void>): Promise<void> {
    return waitFor((resolve, reject) => {
      work.then(resolve, reject);
      return this.#observe(() => this.#rejectIfRefused(reject));
    });
  }

  #until(isOver: () => boolean, signal: AbortSignal | undefined, limitMs = Infinity): Promise<void> {
    return waitFor((resolve, reject) => {
      const cancelLimit = this.#agent.context.clock.after(limitMs, resolve);
      const stopObserving = this.#observe(() => {
        this.#rejectIfRefused(reject);
        if (isOver()) resolve();
      });
      return () => {
        cancelLimit();
        stopObserving();
      };
    }, signal);
  }

  #isJoined(): boolean {
    const { membership } = this.#agent;
    return membership.state.phase === "member" && membership.servers().length > 0;
  }

  #rejectIfRefused(reject: (error: unknown) => void): void {
    const { phase, problem } = this.#agent.membership.state;
    if (phase !== "member" && hasCode(problem, "JOIN_REFUSED", "KEY_MISMATCH")) reject(problem);
  }

  #observe(look: () => unknown): Cancel {
    const { stateChanged, serversChanged } = this.#agent.membership;
    const subscriptions = [stateChanged.on(look), serversChanged.on(look)];
    look();
    return () => subscriptions.forEach((cancel) => cancel());
  }
}
