import type { Clock } from "../../runtime/clock.js";
import type { Counters } from "../../runtime/counters.js";
import { TsagentError } from "../../runtime/errors.js";
import type { Random } from "../../runtime/random.js";
import type { ServiceQuestion } from "../engine/queries.js";
import type { SharedWatches } from "../shared-watches.js";
import type { Instance } from "../types/data.js";
import type { AttemptMessage, AttemptOutcome } from "../types/observing.js";
import { type Backend, Balancer } from "./balancer.js";
import { RetryBudget } from "./retry-budget.js";

const MAX_ATTEMPTS = 10;
/** Of those, the attempts that may have reached an instance. A request that kills its server kills no more. */
const MAX_DELIVERIES = 3;

export interface CallingParts {
  clock: Clock;
  random: Random;
  counters: Counters;
  watches: Pick<SharedWatches, "peeker" | "read">;
  /** Builds its message only if someone listens. */
  publishAttempt(message: () => Omit<AttemptMessage, "node">): void;
}

/** Which instances a client can use at all, and the words for that in an error. */
export interface Requirement {
  holds(instance: Instance): boolean;
  text: string;
}

/** One service as its callers share it: its instances, how each has fared, and the budget for retries. */
export class Destination {
  readonly parts: CallingParts;
  readonly balancer: Balancer;
  readonly budget: RetryBudget;
  readonly #question: ServiceQuestion;
  readonly #requirement: Requirement | undefined;
  readonly #peek: () => { instances: readonly Instance[] } | undefined;
  #instances: readonly Instance[] = [];

  constructor(parts: CallingParts, question: ServiceQuestion, requirement?: Requirement) {
    this.parts = parts;
    this.balancer = new Balancer(parts.clock, parts.random);
    this.budget = new RetryBudget(parts.clock);
    this.#question = question;
    this.#peek = parts.watches.peeker(question);
    this.#requirement = requirement;
  }

  /** Takes the latest instances from memory. If it returns false there are none there, and `load` gets them. */
  refresh(): boolean {
    const answer = this.#peek();
    if (answer) this.#adopt(answer.instances);
    return answer !== undefined;
  }

  async load(signal?: AbortSignal): Promise<void> {
    try {
      this.#adopt((await this.parts.watches.read(this.#question, { signal })).instances);
    } catch (error) {
      this.parts.counters.add("calls");
      if (!signal?.aborted) this.parts.counters.add("calls_failed");
      throw error;
    }
  }

  firstAttempt(): Attempt {
    this.parts.counters.add("calls");
    const backend = this.balancer.pick();
    if (!backend) {
      this.parts.counters.add("calls_failed");
      const wanted = this.#instances.length > 0 ? ` ${this.#requirement?.text}` : "";
      const name = JSON.stringify(this.#question.name);
      throw new TsagentError("NO_INSTANCES", `the service ${name} has no healthy instance${wanted}`);
    }
    this.budget.noteRequest();
    return new Attempt(this, backend, [], 0);
  }

  #adopt(instances: readonly Instance[]): void {
    if (instances === this.#instances) return;
    this.#instances = instances;
    this.balancer.update(this.#requirement ? instances.filter(this.#requirement.holds) : instances);
  }
}

/** One request's turn at one instance. It counts as in flight there until `release`. */
export class Attempt {
  readonly #destination: Destination;
  readonly #backend: Backend;
  readonly #earlier: readonly Backend[];
  readonly #earlierDeliveries: number;
  readonly #startedAt: number;
  readonly #wasAside: boolean;
  #isSettled = false;
  #isReleased = false;

  constructor(destination: Destination, backend: Backend, earlier: readonly Backend[], deliveries: number) {
    this.#destination = destination;
    this.#backend = backend;
    this.#earlier = earlier;
    this.#earlierDeliveries = deliveries;
    this.#startedAt = destination.parts.clock.now();
    this.#wasAside = destination.balancer.isAside(backend);
    backend.inFlight++;
  }

  get instance(): Instance {
    return this.#backend.instance;
  }

  /** Only the first outcome counts. */
  settle(outcome: AttemptOutcome, error?: unknown): void {
    if (this.#isSettled) return;
    this.#isSettled = true;
    const { balancer, parts } = this.#destination;
    const durationMs = parts.clock.now() - this.#startedAt;
    parts.counters.observe("call_attempt", durationMs);
    if (balancer.note(this.#backend, outcome, this.#wasAside)) parts.counters.add("instances_set_aside");
    const attempt = this.#earlier.length + 1;
    parts.publishAttempt(() => ({ instance: this.instance, attempt, outcome, durationMs, error }));
  }

  /** The caller is being told of this attempt's failure, so the request has failed. */
  giveUp(): void {
    this.#destination.parts.counters.add("calls_failed");
  }

  release(): void {
    if (!this.#isReleased) this.#backend.inFlight--;
    this.#isReleased = true;
  }

  /**
   * The next attempt, if the limits allow one. The caller has seen to it that the request is safe to repeat.
   * `orSame` allows one more turn at this instance if it is the only one.
   */
  retry(outcome: "unreached" | "failed", { orSame = false } = {}): Attempt | undefined {
    const { balancer, budget, parts } = this.#destination;
    const tried = [...this.#earlier, this.#backend];
    const deliveries = this.#earlierDeliveries + (outcome === "failed" ? 1 : 0);
    if (tried.length >= MAX_ATTEMPTS || deliveries >= MAX_DELIVERIES) return undefined;
    this.#destination.refresh();
    const backend = balancer.pick(tried) ?? (orSame && tried.length === 1 ? balancer.pick() : undefined);
    if (!backend) return undefined;
    // Taking an undelivered request to an instance in good standing adds no load to the service.
    const isFree = outcome === "unreached" && !balancer.isAside(backend);
    if (!isFree && !budget.spend()) {
      parts.counters.add("call_retries_refused");
      return undefined;
    }
    parts.counters.add("call_retries");
    return new Attempt(this.#destination, backend, tried, deliveries);
  }
}
