import type { Pool } from "../../gossip/pool.js";
import { formatEndpoint } from "../../runtime/address.js";
import type { Cancel } from "../../runtime/clock.js";
import type { Context } from "../../runtime/context.js";
import { hasCode, TsagentError } from "../../runtime/errors.js";
import { backoffMs, shuffle } from "../../runtime/random.js";
import { phrase, SettingError } from "../../runtime/setting-error.js";
import { Topic } from "../../runtime/topic.js";
import type { Admission } from "./admission.js";
import { isServer } from "./consul-tags.js";
import { type Answer, type Dialer, explainFailures, type JoinTarget } from "./dialer.js";

export interface JoinLoopOptions {
  pool: Pool;
  dialer: Dialer;
  admission: Admission;
  configured: readonly JoinTarget[];
  remembered: readonly JoinTarget[];
  recent?: readonly JoinTarget[];
  retryIntervalMs: number;
  retryMax: number;
  /** The last chance to change our address or key before a peer hears of us. */
  prepare(answer: Answer): Promise<void>;
}

const FIRST_RETRY_MS = 250;
/** However often we are prompted, attempts begin at least this far apart. */
const MIN_GAP_MS = 500;
/** Go erases a pruned member only this long after the intent, and until then all looks well. */
const PRUNE_DELAY_MS = 10_000;
const FALLBACK_MEMBERS = 3;

/** Joins, and for as long as the agent runs, makes sure that it is still a member and within reach of a server. */
export class JoinLoop {
  readonly changed = new Topic();
  /** The pool had dropped us, and has us again. */
  readonly readmitted = new Topic();
  readonly gaveUp = new Topic<TsagentError>();
  /** A peer has listed us at our address, and nothing since has cast doubt on that. */
  confirmed = false;
  everConfirmed = false;
  /** Why the last attempt fell short. */
  problem: TsagentError | undefined;
  /** The admission in progress, if any. They run one at a time. */
  admitting: Promise<unknown> = Promise.resolve();
  readonly #context: Context;
  readonly #options: JoinLoopOptions;
  readonly #pool: Pool;
  #started = false;
  #attempting = false;
  #promptedMeanwhile = false;
  #failures = 0;
  #lastAttemptAt = -Infinity;
  #cancelTimer: Cancel | undefined;
  #cancelPruneCheck: Cancel | undefined;

  constructor(context: Context, options: JoinLoopOptions) {
    this.#context = context;
    this.#options = options;
    const { pool } = options;
    const { clock } = context;
    this.#pool = pool;

    pool.invited.on(() => this.prompt());
    pool.swim.contested.on(() => this.prompt());
    pool.swim.refuted.on((claim) => claim === "dead" && this.prompt());
    // While attempts are failing, a new doubt says nothing new.
    pool.swim.wentStale.on(() => this.#failures > 0 || this.#attempting || this.prompt());
    pool.swim.changed.on(({ peer, was }) => {
      if (was === "alive" || was === "suspect") {
        if (pool.swim.servers.size === 0 && isServer(peer.node)) this.prompt();
      } else if (this.problem && pool.swim.servers.has(peer)) this.prompt();
    });
    pool.stalled.on(() => {
      this.#report(false, undefined);
      this.prompt();
    });
    pool.serf.forcedOut.on(({ prune }) => {
      if (!prune) return;
      this.#cancelPruneCheck?.();
      this.#cancelPruneCheck = clock.after(PRUNE_DELAY_MS, () => this.prompt());
    });
  }

  /** Whether there is anyone to try. */
  get active(): boolean {
    return this.#started && (this.#hasTargets || this.#pool.members.size > 0);
  }

  start(): void {
    this.#started = true;
    void this.#attempt();
  }

  /** Asks for an attempt soon. */
  prompt(): void {
    if (this.#attempting) this.#promptedMeanwhile = true;
    else this.#attemptAfter(this.#lastAttemptAt + MIN_GAP_MS - this.#context.clock.now());
  }

  /** One attempt at one address, apart from the loop. */
  async joinOnce(target: JoinTarget): Promise<void> {
    const failures = await this.#options.dialer.dial([target], (answer) =>
      this.#admit(answer).then(() => true),
    );
    if (failures.length > 0) throw explainFailures(failures);
  }

  #attemptAfter(delayMs: number): void {
    this.#cancelTimer?.();
    this.#cancelTimer = this.#context.clock.after(delayMs, () => void this.#attempt());
  }

  async #attempt(): Promise<void> {
    const { swim } = this.#pool;
    const { dialer, retryMax, retryIntervalMs } = this.#options;
    if (!this.active || swim.leaving || this.#attempting) return;
    this.#attempting = true;
    this.#promptedMeanwhile = false;
    this.#lastAttemptAt = this.#context.clock.now();
    this.#context.counters.add("gossip_join_attempts");

    let admitted = false;
    let refusal: unknown;
    const settled = (): boolean =>
      admitted && !swim.stale && [...swim.servers].some((peer) => peer.responsive);
    const accept = async (answer: Answer): Promise<boolean> => {
      try {
        await this.#admit(answer, () => settled() || refusal !== undefined);
        admitted ||= refusal === undefined;
      } catch (error) {
        // Every peer in the pool would say the same about our name.
        if (!hasCode(error, "NAME_CONFLICT")) throw error;
        refusal = error;
      }
      return settled() || refusal !== undefined;
    };
    const failures = await dialer.dial(this.#firstChoices(), accept);
    // An old address may belong to another pool by now, and joining both would merge them.
    const answered = refusal !== undefined || failures.some((error) => hasCode(error, "JOIN_REFUSED"));
    // While only the servers are missing, asking other clients again and again would load them for nothing.
    const inPool = (): boolean => admitted || (this.#failures > 0 && this.confirmed && !swim.stale);
    if (!settled() && !answered) failures.push(...(await dialer.dial(this.#lastResorts(inPool()), accept)));
    this.#attempting = false;
    if (swim.leaving) return;

    if (settled() || (admitted && !this.#wantsServer)) {
      this.#failures = 0;
      if (settled()) this.#report(this.confirmed, undefined);
      if (this.#promptedMeanwhile || swim.stale) this.prompt();
      return;
    }
    if (refusal === undefined && failures.length === 0 && !inPool()) return this.#report(false, undefined);
    const problem = inPool() ? noServer(failures) : explainFailures(refusal ? [refusal] : failures);
    this.#report(this.confirmed && this.#pool.engaged && (admitted || !swim.stale), problem);
    if (++this.#failures === retryMax && !this.everConfirmed) {
      this.#started = false;
      const message = phrase`gave up joining after ${retryMax} attempts: ${problem}`;
      this.changed.emit();
      return this.gaveUp.emit(new SettingError(problem.code, message));
    }
    const firstMs = Math.min(FIRST_RETRY_MS, retryIntervalMs);
    this.#attemptAfter(backoffMs(this.#context.random, this.#failures, firstMs, retryIntervalMs));
  }

  /** False only for an agent that others have joined, and that has never known of a server. */
  get #wantsServer(): boolean {
    return this.#hasTargets || this.#pool.swim.servers.size + this.#failedServers().length > 0;
  }

  get #hasTargets(): boolean {
    const { configured, remembered, recent = [] } = this.#options;
    return configured.length + remembered.length + recent.length > 0;
  }

  #firstChoices(): JoinTarget[] {
    const servers = [...this.#pool.swim.servers].map(({ node }) => node);
    const recent = this.everConfirmed ? [] : (this.#options.recent ?? []);
    return [...this.#options.configured, ...recent, ...shuffle(this.#context.random, servers)];
  }

  #lastResorts(inPool: boolean): JoinTarget[] {
    const others = inPool ? [] : this.#pool.members.all().filter(({ status }) => status !== "left");
    const members = shuffle(this.#context.random, others).sort(
      (a, b) => Number(a.status === "failed") - Number(b.status === "failed"),
    );
    const remembered = this.everConfirmed ? [] : this.#options.remembered;
    return [
      ...remembered,
      ...this.#failedServers(),
      ...members.slice(0, FALLBACK_MEMBERS).map(({ node }) => node),
    ];
  }

  /** The most recent few. */
  #failedServers(): JoinTarget[] {
    const nodes = this.#pool.members.departed("failed").map(({ node }) => node);
    return nodes.filter(isServer).slice(-2 * FALLBACK_MEMBERS);
  }

  #admit(answer: Answer, needless = (): boolean => false): Promise<void> {
    const admitted = this.admitting.then(async () => {
      if (needless()) return;
      const { admission, prepare } = this.#options;
      // A join name often lists the joiner too.
      if (answer.state.sender === this.#pool.sender)
        throw new TsagentError("JOIN_FAILED", `${formatEndpoint(answer.peer)} is this agent itself`);
      await prepare(answer);
      try {
        const told = await admission.enter(answer.peer, answer.state);
        const returned = told && this.everConfirmed;
        // We were drawn in by a peer, and the servers have yet to hear of us.
        if (!told && !this.everConfirmed) this.#pool.broadcastAlive(this.#pool.serf.ownIntent("join"));
        this.everConfirmed = true;
        this.#report(true, this.#pool.swim.servers.size > 0 ? undefined : this.#lackOfServers());
        if (returned) this.readmitted.emit();
      } catch (error) {
        if (this.confirmed && !this.#pool.engaged) {
          this.#report(false, explainFailures([error]));
          this.prompt();
        }
        throw error;
      }
    });
    this.admitting = admitted.catch(() => {});
    return admitted;
  }

  #lackOfServers(): TsagentError {
    return hasCode(this.problem, "NO_SERVERS") ? this.problem : noServer([]);
  }

  #report(confirmed: boolean, problem: TsagentError | undefined): void {
    this.confirmed = confirmed;
    this.problem = problem;
    this.changed.emit();
  }
}

function noServer(failures: readonly unknown[]): TsagentError {
  const detail = failures.length > 0 ? `: ${explainFailures(failures).message}` : "";
  return new TsagentError("NO_SERVERS", `we are in a pool, but no server in it answers${detail}`);
}
