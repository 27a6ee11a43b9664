import type { Agent } from "../../agent/agent.js";
import { NameInUseError } from "../../gossip/join/standing.js";
import type { Cancel } from "../../runtime/clock.js";
import { hasCode, TsagentError } from "../../runtime/errors.js";
import { Topic } from "../../runtime/topic.js";
import { waitFor } from "../../runtime/wait.js";

/** How long the start waits to hear how the first attempt went. */
const FIRST_OUTCOME_MS = 2_000;
/** How long a call that needs a server waits for the first join. */
const FIRST_JOIN_MS = 10_000;
/** A refusal must last this long, and so through a second attempt: a busy server can look like one that refuses. */
const REFUSAL_STANDS_MS = 750;

/** A name that only a dead member holds comes free by itself. */
const isRefusal = (problem: TsagentError | undefined): boolean =>
  problem instanceof NameInUseError || hasCode(problem, "JOIN_REFUSED", "KEY_MISMATCH");

/** The waits that depend on being in the pool. Each rejects when the pool refuses us, which waiting cannot mend. */
export class JoinGate {
  readonly #agent: Agent;
  readonly #changed = new Topic();
  #hasJoined = false;
  #refusal: TsagentError | undefined;
  #cancelRefusal: Cancel | undefined;

  constructor(agent: Agent) {
    this.#agent = agent;
    agent.membership.stateChanged.on(() => this.#update());
    agent.membership.serversChanged.on(() => this.#update());
    agent.enrolment?.changed.on(() => this.#update());
    void agent.stopped.then(() => this.#cancelRefusal?.());
  }

  /** Ends with the first attempt to join, however it went, or when that takes long. */
  firstOutcome(): Promise<void> {
    const { membership, settings, enrolment } = this.#agent;
    const isOver = (): boolean => {
      const { phase, problem } = membership.state;
      if (enrolment?.problem || !(settings.join?.length || settings.autoConfig)) return true;
      return phase === "member" || (problem !== undefined && !isRefusal(problem));
    };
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
      return this.#observe(() => this.#refusal && reject(this.#refusal));
    });
  }

  #until(isOver: () => boolean, signal: AbortSignal | undefined, limitMs = Infinity): Promise<void> {
    return waitFor((resolve, reject) => {
      const cancelLimit = this.#agent.context.clock.after(limitMs, resolve);
      const stopObserving = this.#observe(() => {
        if (this.#refusal) reject(this.#refusal);
        else if (isOver()) resolve();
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

  #update(): void {
    const { membership, context } = this.#agent;
    const { phase, problem } = membership.state;
    this.#hasJoined ||= this.#isJoined();
    if (phase !== "member" && isRefusal(problem)) {
      this.#cancelRefusal ??= context.clock.after(REFUSAL_STANDS_MS, () => {
        this.#refusal = membership.state.problem;
        this.#changed.emit();
      });
    } else {
      this.#cancelRefusal?.();
      this.#cancelRefusal = this.#refusal = undefined;
    }
    this.#changed.emit();
  }

  #observe(look: () => unknown): Cancel {
    look();
    return this.#changed.on(look);
  }
}
