// When anti-entropy compares, writes and waits. It does no I/O: anti-entropy.ts carries out the effects.
import { hasCode, type TsagentError } from "../runtime/errors.js";
import { backoffMs } from "../runtime/random.js";
import type { Progress } from "./backlog.js";
import { CatalogMoved } from "./verdicts.js";

/** The leader lists a new member within milliseconds, so the first retries after a join come quickly. */
const FIRST_LISTING_BACKOFF_MS = 4;
const FIRST_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 5_000;
/** How long our node may be missing before we prompt the leader, and the least time between two prompts. */
const PROMPT_AFTER_MS = 2_000;
const PROMPT_EVERY_MS = 30_000;
/** A write that timed out, or the leader's removal of a node that had left, may still land over newer writes. */
const LATE_WRITE_MS = 15_000;

/** What is kept from a join until membership is lost. Times are on the monotonic clock. */
export interface Schedule {
  readonly compareAt: number;
  /** One more comparison is owed then, to undo any late write. */
  readonly recheckAt: number;
  /** Set while the leader does not list our node. */
  readonly promptAt?: number;
  /** A comparison has found our node. Until then, a difference is left from an earlier run, and is no drift. */
  readonly wasListed: boolean;
  /** Until all that was waiting at the join has been put to the servers once. */
  readonly catchingUp: boolean;
  /** The steps that have failed in a row, and why the last one did. */
  readonly failures: number;
  readonly obstacle?: TsagentError;
}

/** A step is one comparison or one round of writes. Only one is ever in flight, so writes cannot overtake. */
export type State =
  /** We are not a member, so the entries under our name may be another node's. */
  | { name: "paused"; reason?: TsagentError }
  /** Paused, with a step still in flight. */
  | { name: "pausing"; reason: TsagentError }
  /** A member again, waiting for the step from before the pause to end. */
  | { name: "resuming"; schedule: Schedule }
  | { name: "idle"; schedule: Schedule }
  | { name: "comparing"; schedule: Schedule }
  | { name: "writing"; schedule: Schedule }
  | { name: "backingOff"; schedule: Schedule; retryAt: number }
  | { name: "stopped"; reason: TsagentError };

/** What a comparison saw of our node. `absent` may also mean that ACLs hide it. */
export type Sighting = "member" | "withoutSerfHealth" | "absent" | "unreadable";

export type Trigger =
  | { type: "resume" }
  | { type: "pause"; reason: TsagentError }
  | { type: "stop"; reason: TsagentError }
  /** The pool held us dead for a while, and the leader may yet act on that. */
  | { type: "refuted" }
  | { type: "compareBy"; at: number }
  /** A timer fired or the backlog grew. `writeAt` is when the first change is due. */
  | { type: "wake"; writeAt: number }
  | { type: "compared"; sighting: Sighting; periodicAt: number }
  | { type: "wrote" }
  /** `jitter` is a random number from 0 to 1. */
  | { type: "failed"; cause: TsagentError; jitter: number };

export type Event = Trigger & { now: number };

export type Effect =
  | { type: "compare"; allowStale: boolean; reportDrift: boolean }
  | { type: "write" }
  /** Replaces any earlier timer. */
  | { type: "wakeAt"; at: number }
  | { type: "promptLeader" }
  | { type: "reportFailure"; cause: TsagentError; isNew: boolean }
  | { type: "reportRecovery" };

export interface Transition {
  state: State;
  effects: Effect[];
}

type Member = Extract<State, { schedule: Schedule }>;

const to = (state: State, ...effects: Effect[]): Transition => ({ state, effects });
const wakeAt = (at: number): Effect => ({ type: "wakeAt", at });

export function next(state: State, event: Event): Transition {
  if (state.name === "stopped") return to(state);
  if (event.type === "stop") return to({ name: "stopped", reason: event.reason });
  if (event.type === "pause") {
    const isStepping = !["paused", "idle", "backingOff"].includes(state.name);
    return to({ name: isStepping ? "pausing" : "paused", reason: event.reason });
  }
  return "schedule" in state ? asMember(state, event) : whilePaused(state, event);
}

export function progressOf(state: State): Progress {
  return "schedule" in state ? state.schedule : { obstacle: state.reason, catchingUp: false };
}

function whilePaused(state: State & { name: "paused" | "pausing" }, { type, now }: Event): Transition {
  if (type === "resume") {
    const recheckAt = now + LATE_WRITE_MS;
    const schedule = { compareAt: now, recheckAt, wasListed: false, catchingUp: true, failures: 0 };
    return state.name === "pausing" ? to({ name: "resuming", schedule }) : goIdle(schedule, now);
  }
  const endsStep = type === "compared" || type === "wrote" || type === "failed";
  return to(endsStep ? { name: "paused", reason: state.reason } : state);
}

function asMember(state: Member, event: Event): Transition {
  const { name, schedule } = state;
  const { now } = event;
  switch (event.type) {
    case "refuted":
      return compareBy({ ...state, schedule: { ...schedule, recheckAt: now + LATE_WRITE_MS } }, now, now);
    case "compareBy":
      return compareBy(state, event.at, now);
    case "wake":
      return wake(state, event.writeAt, now);
    case "compared":
      if (name === "resuming") return goIdle(schedule, now);
      return name === "comparing" ? afterComparison(schedule, event) : to(state);
    case "wrote":
      if (name === "resuming") return goIdle(schedule, now);
      return name === "writing" ? recover(schedule, now) : to(state);
    case "failed":
      return name === "idle" || name === "backingOff" ? to(state) : backOff(schedule, event);
    default:
      return to(state);
  }
}

function goIdle(schedule: Schedule, wakeTime: number, ...effects: Effect[]): Transition {
  return to({ name: "idle", schedule }, ...effects, wakeAt(wakeTime));
}

function compareBy(state: Member, at: number, now: number): Transition {
  const schedule = { ...state.schedule, compareAt: Math.min(state.schedule.compareAt, at) };
  if (state.name === "idle") return goIdle(schedule, now);
  if (state.name !== "backingOff") return to({ ...state, schedule });
  // Whatever calls for a comparison, such as a new server, may also have ended the failures.
  const retryAt = Math.min(state.retryAt, at);
  return to({ name: "backingOff", schedule, retryAt }, wakeAt(retryAt));
}

function wake(state: Member, writeAt: number, now: number): Transition {
  if (state.name !== "idle" && state.name !== "backingOff") return to(state);
  if (state.name === "backingOff" && now < state.retryAt) return to(state, wakeAt(state.retryAt));
  const { schedule } = state;
  if (schedule.compareAt <= now) {
    // Any server may confirm that all is well. Only the leader's answer makes us write.
    const allowStale = schedule.wasListed && schedule.failures === 0 && writeAt === Infinity;
    const compareAt = schedule.recheckAt > now ? schedule.recheckAt : Infinity;
    return to(
      { name: "comparing", schedule: { ...schedule, compareAt } },
      { type: "compare", allowStale, reportDrift: schedule.wasListed },
    );
  }
  if (writeAt <= now) return to({ name: "writing", schedule }, { type: "write" });
  return recover(schedule, Math.min(schedule.compareAt, writeAt));
}

/** The servers took a round of writes, or there is nothing to write. */
function recover(schedule: Schedule, wakeTime: number): Transition {
  const recovered = { ...schedule, catchingUp: false, failures: 0, obstacle: undefined };
  const wasReported = schedule.obstacle && !(schedule.obstacle instanceof CatalogMoved);
  return wasReported ? goIdle(recovered, wakeTime, { type: "reportRecovery" }) : goIdle(recovered, wakeTime);
}

function afterComparison(before: Schedule, event: Event & { type: "compared" }): Transition {
  const { sighting, periodicAt, now } = event;
  const schedule = { ...before, compareAt: Math.min(before.compareAt, periodicAt) };
  if (sighting === "unreadable") return goIdle(schedule, now);
  if (sighting === "withoutSerfHealth") {
    const { promptAt, effects } = promptWhenDue(schedule, now);
    return goIdle(
      { ...schedule, promptAt, compareAt: Math.min(schedule.compareAt, promptAt) },
      now,
      ...effects,
    );
  }
  const promptAt = sighting === "member" ? undefined : schedule.promptAt;
  return goIdle({ ...schedule, promptAt, wasListed: schedule.wasListed || promptAt === undefined }, now);
}

function backOff(before: Schedule, { cause, jitter, now }: Event & { type: "failed" }): Transition {
  const hasMoved = cause instanceof CatalogMoved;
  const prompt = hasMoved && cause.nodeMissing ? promptWhenDue(before, now) : undefined;
  const promptAt = prompt?.promptAt ?? before.promptAt;
  const effects = prompt?.effects ?? [];
  if (!hasMoved) effects.push({ type: "reportFailure", cause, isNew: cause.code !== before.obstacle?.code });

  const failures = before.failures + 1;
  const firstMs = hasMoved ? FIRST_LISTING_BACKOFF_MS : FIRST_BACKOFF_MS;
  const retryAt = now + backoffMs(() => jitter, failures, firstMs, MAX_BACKOFF_MS);
  const recheckAt = hasCode(cause, "TIMEOUT", "CONNECTION_FAILED") ? now + LATE_WRITE_MS : before.recheckAt;
  // We no longer know what the catalog holds, so the retry begins with a comparison.
  const schedule = { ...before, compareAt: now, recheckAt, promptAt, failures, obstacle: cause };
  return to({ name: "backingOff", schedule, retryAt }, ...effects, wakeAt(retryAt));
}

/** For when the leader does not list our node. Just after a join it is about to, so it is given a moment. */
function promptWhenDue(schedule: Schedule, now: number): { promptAt: number; effects: Effect[] } {
  const promptAt = schedule.promptAt ?? (schedule.wasListed ? now : now + PROMPT_AFTER_MS);
  if (now < promptAt) return { promptAt, effects: [] };
  return { promptAt: now + PROMPT_EVERY_MS, effects: [{ type: "promptLeader" }] };
}
