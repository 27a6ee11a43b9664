import type { GossipDelegate } from "../../gossip/delegate.js";
import type { Gossip } from "../../gossip/gossip.js";
import { type Cancel, repeat } from "../../runtime/clock.js";
import type { Context } from "../../runtime/context.js";
import type { TsagentError } from "../../runtime/errors.js";
import { backoffMs } from "../../runtime/random.js";
import { Topic } from "../../runtime/topic.js";
import { settlesWithin } from "../../runtime/wait.js";
import { Joiner, type JoinOptions } from "./joiner.js";
import {
  type Effect,
  type Event,
  hasJoined,
  INITIAL_STATE,
  isAnnounced,
  isAside,
  isLeaving,
  next,
  type State,
} from "./machine.js";

const FIRST_RETRY_MS = 250;
/** However often one is wanted, attempts begin at least this far apart. */
const MIN_GAP_MS = 500;
/** Serf's `handlePrune` erases a member only some seconds after the intent, and until then peers still list it. */
const PRUNE_DELAY_MS = 10_000;
/** Serf's `ReconnectInterval`. */
const RECONNECT_INTERVAL_MS = 30_000;
const ADMISSION_WAIT_MS = 200;

/** Runs the state machine: holds its state, feeds it events, and carries out its effects. It decides nothing. */
export class Lifecycle {
  readonly gossip: Gossip;
  readonly joiner: Joiner;
  /** After every event, whether or not the state differs. */
  readonly stepped = new Topic();
  readonly attemptEnded = new Topic();
  readonly dropped = new Topic();
  readonly gaveUp = new Topic<TsagentError>();
  readonly #context: Context;
  readonly #retryIntervalMs: number;
  #state = INITIAL_STATE;
  #lastAttemptAt = -Infinity;
  #cancelAttemptTimer: Cancel | undefined;
  #cancelPruneTimer: Cancel | undefined;

  constructor(context: Context, options: JoinOptions, createGossip: (delegate: GossipDelegate) => Gossip) {
    this.#context = context;
    this.#retryIntervalMs = options.retryIntervalMs;
    this.gossip = createGossip({
      isAnnounced: () => isAnnounced(this.#state),
      isAside: () => isAside(this.#state),
      isLeaving: () => isLeaving(this.#state),
      notify: (type) => this.dispatch({ type }),
    });
    this.joiner = new Joiner(context, this.gossip, this, options);
    repeat(
      context.clock,
      () => RECONNECT_INTERVAL_MS,
      () => this.joiner.reconnect(),
    );
  }

  get state(): State {
    return this.#state;
  }

  start(): void {
    this.dispatch({ type: "start", hasPeers: this.joiner.hasPeers });
  }

  dispatch(event: Event): void {
    const { state, effects } = next(this.#state, event);
    this.#state = state;
    this.stepped.emit();
    for (const effect of effects) this.#carryOut(effect);
  }

  #carryOut(effect: Effect): void {
    const { clock, random } = this.#context;
    switch (effect.type) {
      case "attemptNow":
        this.#lastAttemptAt = clock.now();
        return void this.joiner.attempt().then(() => this.attemptEnded.emit());
      case "attemptSoon":
        return this.#attemptAfter(this.#lastAttemptAt + MIN_GAP_MS - clock.now());
      case "attemptAfterBackoff":
        return this.#attemptAfter(backoffMs(random, effect.failures, FIRST_RETRY_MS, this.#retryIntervalMs));
      case "awaitPrune":
        this.#cancelPruneTimer?.();
        this.#cancelPruneTimer = clock.after(PRUNE_DELAY_MS, () => this.dispatch({ type: "mislisted" }));
        return;
      case "broadcastJoin":
        return this.gossip.broadcastJoin();
      case "withdraw":
        return this.gossip.withdraw();
      case "reportDropped":
        return this.dropped.emit();
      case "giveUp":
        return this.gaveUp.emit(effect.reason);
      case "leavePool":
        return void this.#leavePool();
      default:
        return effect satisfies never;
    }
  }

  #attemptAfter(delayMs: number): void {
    this.#cancelAttemptTimer?.();
    this.#cancelAttemptTimer = this.#context.clock.after(delayMs, () =>
      this.dispatch({ type: "attemptDue", hasPeers: this.joiner.hasPeers }),
    );
  }

  async #leavePool(): Promise<void> {
    // An admission in flight must not arrive after our leave, and bring us back.
    const ended = await settlesWithin(this.#context.clock, ADMISSION_WAIT_MS, this.joiner.admissionsEnded());
    await this.gossip.leave({ midJoin: !ended || !hasJoined(this.#state) }).catch(() => {});
    this.dispatch({ type: "close" });
  }
}
