import type { Gossip } from "../../gossip/gossip.js";
import { hasNotLeft } from "../../gossip/join/standing.js";
import { formatEndpoint } from "../../runtime/address.js";
import type { Context } from "../../runtime/context.js";
import { hasCode, TsagentError } from "../../runtime/errors.js";
import { randomInt, shuffle } from "../../runtime/random.js";
import { SerialQueue } from "../../runtime/serial-queue.js";
import { isServer } from "./consul-tags.js";
import {
  type Answer,
  type Dialable,
  Dialer,
  explainFailures,
  type JoinTarget,
  type Resolver,
} from "./dialer.js";
import { type Event, hasJoined, isLeaving, isMember, noServerAnswers, type State } from "./machine.js";

export interface JoinOptions {
  /** `configured` is `retry_join`. The others are `MembershipOptions`' remembered and recent servers. */
  targets: Record<"configured" | "remembered" | "recent", readonly Dialable[]>;
  retryIntervalMs: number;
  retryMax: number;
  resolve?: Resolver;
  /** The last chance to change our address or key before a peer hears of us. */
  prepare?(answer: Answer): Promise<void>;
}

interface Machine {
  readonly state: State;
  dispatch(event: Event): void;
}

/** What one attempt has found so far. */
interface Progress {
  admitted: boolean;
  /** Every peer in the pool would say the same about our name, so this ends the attempt. */
  nameConflict?: unknown;
}

const FALLBACK_MEMBERS = 3;
const FALLBACK_SERVERS = 6;

/** Chooses whom to join through, and tells the state machine how that went. */
export class Joiner {
  readonly dialer: Dialer;
  /** When we first joined, the pool still had an earlier run under our name. */
  succeedsEarlierRun = false;
  readonly #context: Context;
  readonly #gossip: Gossip;
  readonly #machine: Machine;
  readonly #options: JoinOptions;
  readonly #admissions = new SerialQueue();

  constructor(context: Context, gossip: Gossip, machine: Machine, options: JoinOptions) {
    this.dialer = new Dialer(context, gossip, options.resolve);
    this.#context = context;
    this.#gossip = gossip;
    this.#machine = machine;
    this.#options = options;
  }

  /** auto_config adds some after we are made. */
  get #hasTargets(): boolean {
    return Object.values(this.#options.targets).flat().length > 0;
  }

  get hasPeers(): boolean {
    return this.#hasTargets || this.#gossip.members.size > 0;
  }

  admissionsEnded(): Promise<void> {
    return this.#admissions.drained();
  }

  /** Tries peers until one admits us and a server answers, or until none is left. */
  async attempt(): Promise<void> {
    this.#context.counters.add("gossip_join_attempts");
    const progress: Progress = { admitted: false };
    const accept = (answer: Answer): Promise<boolean> => this.#accept(answer, progress);
    const failures = await this.dialer.dial(this.#firstChoices(), accept);
    // A pool that refuses us is still the one meant. An old address may lead to another, and we would merge the two.
    const refused = failures.some((error) => hasCode(error, "JOIN_REFUSED"));
    if (!refused && !this.#isOver(progress)) {
      failures.push(...(await this.dialer.dial(this.#lastResorts(progress), accept)));
    }
    this.#machine.dispatch(this.#outcome(progress, failures));
  }

  /** Joins through one address, whatever attempts are under way, as `consul join` does. */
  async joinOnce(target: JoinTarget): Promise<void> {
    const failures = await this.dialer.dial([target], async (answer) => {
      // A member that is told to join itself has nothing to do.
      if (isMember(this.#machine.state) && this.#gossip.isOwnState(answer.state)) return false;
      await this.#admissions.run(() => this.#admit(answer));
      return true;
    });
    if (failures.length > 0) throw explainFailures(failures);
  }

  /** Serf's `reconnect`, which heals partitions. The pool as a whole tries each failed member about once a round. */
  reconnect(): void {
    const { random } = this.#context;
    const failed = this.#gossip.members.departed("failed");
    if (!isMember(this.#machine.state) || random() * this.#gossip.liveCount >= failed.length) return;
    // Most failed members are gone for good, so an error is no news.
    this.joinOnce(failed[randomInt(random, failed.length)]!.node).catch(() => {});
  }

  /** Resolves with whether the attempt is over. */
  async #accept(answer: Answer, progress: Progress): Promise<boolean> {
    try {
      await this.#admissions.run(() => (this.#isOver(progress) ? undefined : this.#admit(answer)));
      if (!progress.nameConflict) progress.admitted = true;
    } catch (error) {
      if (!hasCode(error, "NAME_CONFLICT")) throw error;
      progress.nameConflict = error;
    }
    return this.#isOver(progress);
  }

  async #admit(answer: Answer): Promise<void> {
    const gossip = this.#gossip;
    // A DNS name to join often lists the joiner too.
    if (gossip.isOwnState(answer.state))
      throw new TsagentError("JOIN_FAILED", `${formatEndpoint(answer.peer)} is this agent itself`);
    await this.#options.prepare?.(answer);
    if (!hasJoined(this.#machine.state)) this.succeedsEarlierRun = hasNotLeft(answer.state, gossip.self.name);
    try {
      const { wasListed } = await gossip.join(answer.peer, answer.state);
      this.#machine.dispatch({ type: "admitted", wasListed, hasServer: gossip.servers().length > 0 });
    } catch (error) {
      this.#machine.dispatch({ type: "admissionFailed", problem: explainFailures([error]) });
      throw error;
    }
  }

  #outcome(progress: Progress, failures: unknown[]): Event {
    const { admitted, nameConflict } = progress;
    const { stale } = this.#gossip;
    const serverAnswers = this.#reachesServer(progress);
    if (serverAnswers || (admitted && !this.#expectsServer())) {
      return { type: "attemptSucceeded", serverAnswers, stale };
    }
    const failed = {
      type: "attemptFailed",
      cutOff: stale && !admitted,
      retryMax: this.#options.retryMax,
    } as const;
    if (this.#lacksOnlyServers(progress)) {
      return { ...failed, problem: noServerAnswers(explainFailures(failures).message) };
    }
    if (!nameConflict && failures.length === 0) return { type: "attemptFoundNobody" };
    return { ...failed, problem: explainFailures(nameConflict ? [nameConflict] : failures) };
  }

  #isOver(progress: Progress): boolean {
    return progress.nameConflict !== undefined || this.#reachesServer(progress);
  }

  #reachesServer({ admitted }: Progress): boolean {
    return admitted && !this.#gossip.stale && this.#gossip.serverAnswers;
  }

  /** Whether we are in the pool: by this attempt, or by an earlier one that failed only for want of a server. */
  #lacksOnlyServers({ admitted }: Progress): boolean {
    const { state } = this.#machine;
    if (admitted) return true;
    return !isLeaving(state) && isMember(state) && state.failures > 0 && !this.#gossip.stale;
  }

  /** False only for an agent that others have joined, and that has never known of a server. */
  #expectsServer(): boolean {
    return this.#hasTargets || this.#gossip.servers().length > 0 || this.#failedServers().length > 0;
  }

  #firstChoices(): Dialable[] {
    const { configured, recent } = this.#options.targets;
    const servers = shuffle(this.#context.random, this.#gossip.servers());
    const all = [...configured, ...(hasJoined(this.#machine.state) ? [] : recent), ...servers];
    // A cloud's API or a command comes last, so that it is spared whenever a known address answers at once.
    return all.sort((a, b) => Number("find" in a) - Number("find" in b));
  }

  #lastResorts(progress: Progress): Dialable[] {
    const remembered = hasJoined(this.#machine.state) ? [] : this.#options.targets.remembered;
    // Asking clients at every retry of a server outage would load them for nothing.
    const members = this.#lacksOnlyServers(progress) ? [] : this.#someMembers();
    return [...remembered, ...this.#failedServers(), ...members];
  }

  /** A few at random, the living first. */
  #someMembers(): JoinTarget[] {
    const present = this.#gossip.members.all().filter(({ status }) => status !== "left");
    return shuffle(this.#context.random, present)
      .sort((a, b) => Number(a.status === "failed") - Number(b.status === "failed"))
      .slice(0, FALLBACK_MEMBERS)
      .map(({ node }) => node);
  }

  /** The few that failed last. */
  #failedServers(): JoinTarget[] {
    const failed = this.#gossip.members.departed("failed").map(({ node }) => node);
    return failed.filter(isServer).slice(-FALLBACK_SERVERS);
  }
}
