/**
 * Are we a member of the pool? This file alone decides. `next` is pure: lifecycle.ts feeds it events and carries
 * out its effects, and gossip asks `isAnnounced`, `isAside` and `isLeaving`. docs/architecture.md has the diagram.
 */
import type { GossipEvent } from "../../gossip/delegate.js";
import { hasCode, TsagentError } from "../../runtime/errors.js";
import { phrase, SettingError } from "../../runtime/setting-error.js";

export type RunningName =
  /** The pool has not heard of us. We answer no ping, so we keep no earlier run's record alive. */
  | "joining"
  /** Our alive message is out, and no peer has listed us yet. */
  | "announcing"
  /** A peer has listed us at our address. */
  | "member"
  /** We were a member, then paused or cut off. We still answer pings, and need a peer to list us again. */
  | "verifying"
  /** We were a member, and the pool has another record under our name. We answer no ping. */
  | "rejoining"
  /** A member has withdrawn its record to announce a new one, as after a prune. It ends with that admission. */
  | "reclaiming"
  /** We want the pool to hold us failed. We answer nothing, and only `start` brings us back. */
  | "aside";

export interface Running {
  readonly name: RunningName;
  /**
   * Join attempts run one at a time. None is made while `off`, which is before the start, after giving up
   * and while standing aside. `repeat` is `running` with another attempt wanted afterwards.
   */
  readonly attempt: "off" | "idle" | "running" | "repeat";
  /** Attempts that have failed in a row. */
  readonly failures: number;
  /** Why we are not a member, or why a member has no server. */
  readonly problem?: TsagentError;
}

export type State =
  | Running
  /** `from` goes on following an admission in flight, because it decides who must hear of the leave. */
  | { readonly name: "leaving"; readonly from: RunningName }
  | { readonly name: "left" };

export type Event =
  | { type: GossipEvent }
  /** `hasPeers`: there is an address or a member to try. */
  | { type: "start" | "attemptDue"; hasPeers: boolean }
  /** A peer lists us. `wasListed`: it did so before we told it anything. */
  | { type: "admitted"; wasListed: boolean; hasServer: boolean }
  | { type: "admissionFailed"; problem: TsagentError }
  /** `stale`: we were paused or cut off again before it ended. */
  | { type: "attemptSucceeded"; serverAnswers: boolean; stale: boolean }
  | { type: "attemptFoundNobody" }
  /** `cutOff`: our view is stale and no peer listed us. A `retryMax` of 0 sets no limit. */
  | { type: "attemptFailed"; problem: TsagentError; cutOff: boolean; retryMax: number }
  /** We have new gossip keys, which a pool that refused us may accept. */
  | { type: "keysChanged" }
  /** The pool is to find us failed, until the next `start`. It is ignored during an attempt. */
  | { type: "standAside"; problem: TsagentError }
  | { type: "leave" | "close" };

export type Effect =
  /** Runs an attempt, which ends in one of the three `attempt...` outcomes above. */
  | { type: "attemptNow" }
  /** These two share a timer, so each replaces the other. It ends in `attemptDue`. */
  | { type: "attemptSoon" }
  | { type: "attemptAfterBackoff"; failures: number }
  /** Ends in `mislisted`, once Go members have carried the prune out. */
  | { type: "awaitPrune" }
  | { type: "broadcastJoin" }
  | { type: "withdraw" }
  /** The pool held us dead or had forgotten us, so the leader may have removed our catalog entry. */
  | { type: "reportDropped" }
  | { type: "giveUp"; reason: TsagentError }
  /** Tells the pool, and ends in `close`. */
  | { type: "leavePool" };

export interface Step {
  readonly state: State;
  readonly effects: readonly Effect[];
}

export const INITIAL_STATE: State = { name: "joining", attempt: "off", failures: 0 };

/** Where each change leads. A state that is not listed keeps its name. */
type Moves = Partial<Record<RunningName, RunningName>>;
const ON_START: Moves = { aside: "rejoining" };
const ON_ANNOUNCED: Moves = { joining: "announcing", rejoining: "verifying", reclaiming: "member" };
const ON_WITHDRAWN: Moves = { announcing: "joining", verifying: "rejoining", member: "reclaiming" };
const ON_ADMITTED: Moves = { announcing: "member", verifying: "member" };
const ON_CONTACT_LOST: Moves = { member: "verifying", reclaiming: "rejoining" };

export function next(state: State, event: Event): Step {
  if (state.name === "left") return step(state);
  if (event.type === "close") return step({ name: "left" });
  if (state.name === "leaving") return step({ name: "leaving", from: whileLeaving(state.from, event) });
  const handle = WHILE_RUNNING[event.type] as (state: Running, event: Event) => Step;
  return handle(state, event);
}

type Handlers = {
  [Type in Exclude<Event["type"], "close">]: (state: Running, event: Event & { type: Type }) => Step;
};

const WHILE_RUNNING: Handlers = {
  start: (state, event) =>
    beginAttempt(
      { ...move(state, ON_START), attempt: state.attempt === "off" ? "idle" : state.attempt },
      event,
    ),
  leave: (state) => step({ name: "leaving", from: state.name }, { type: "leavePool" }),
  standAside,

  // An admission, which gets one peer to list us.
  announced: (state) => step(move(state, ON_ANNOUNCED)),
  withdrawn: (state) => step(move(state, ON_WITHDRAWN)),
  admitted,
  admissionFailed: (state, { problem }) =>
    state.name === "reclaiming" ? wantAttempt(loseContact(state, problem)) : step(state),

  // An attempt, which tries peers until we are admitted and a server answers.
  attemptDue: beginAttempt,
  attemptSucceeded,
  attemptFoundNobody: (state) => step({ ...loseContact(state, undefined), attempt: "idle" }),
  attemptFailed,

  // Reasons to make another attempt.
  invited: (state) => wantAttempt(state),
  nameContested: (state) => wantAttempt(state),
  mislisted: (state) => wantAttempt(state),
  lastServerLost: (state) => wantAttempt(state),
  serverAppeared: (state) => (state.problem ? wantAttempt(state) : step(state)),
  keysChanged: (state) => (isMember(state) ? step(state) : wantAttempt(state)),
  dropped: (state) => wantAttempt(state, { type: "reportDropped" }),
  pruned: (state) => step(state, { type: "awaitPrune" }),
  paused: (state) => wantAttempt(loseContact(state, undefined)),
  // While no server answers, the view goes stale again after each attempt, which must not cut the backoff short.
  // A running attempt needs no telling, because its outcome says whether the view is stale.
  wentStale: (state) => (state.attempt === "idle" && state.failures === 0 ? wantAttempt(state) : step(state)),
};

function whileLeaving(from: RunningName, { type }: Event): RunningName {
  if (type === "withdrawn") return ON_WITHDRAWN[from] ?? from;
  if (type === "admitted") return ON_ADMITTED[from] ?? from;
  return from;
}

function admitted(state: Running, { wasListed, hasServer }: Event & { type: "admitted" }): Step {
  if (!isAnnounced(state)) return step(state);
  // An earlier NO_SERVERS is kept, because it says which addresses were tried.
  const lackOfServers = hasCode(state.problem, "NO_SERVERS") ? state.problem : noServerAnswers();
  const member = { ...move(state, ON_ADMITTED), problem: hasServer ? undefined : lackOfServers };
  // A peer joined us rather than we it, so the servers have yet to hear of us.
  if (wasListed && !hasJoined(state)) return step(member, { type: "broadcastJoin" });
  if (!wasListed && hasJoined(state)) return step(member, { type: "reportDropped" });
  return step(member);
}

function standAside(state: Running, { problem }: Event & { type: "standAside" }): Step {
  if (state.name !== "member" || state.attempt === "running" || state.attempt === "repeat")
    return step(state);
  return step({ name: "aside", attempt: "off", failures: 0, problem }, { type: "withdraw" });
}

function beginAttempt(state: Running, { hasPeers }: { hasPeers: boolean }): Step {
  if (state.attempt !== "idle" || !hasPeers) return step(state);
  return step({ ...state, attempt: "running" }, { type: "attemptNow" });
}

function attemptSucceeded(state: Running, event: Event & { type: "attemptSucceeded" }): Step {
  const problem = event.serverAnswers ? undefined : state.problem;
  const idle: Running = { name: state.name, attempt: "idle", failures: 0, problem };
  return state.attempt === "repeat" || event.stale ? wantAttempt(idle) : step(idle);
}

function attemptFailed(
  state: Running,
  { problem, cutOff, retryMax }: Event & { type: "attemptFailed" },
): Step {
  // A member that is in touch with other clients stays one: only the servers are missing.
  const { name } = state.name === "member" && !cutOff ? state : move(state, ON_CONTACT_LOST);
  const failures = state.failures + 1;
  if (failures === retryMax && !hasJoined(state)) {
    const reason = new SettingError(
      problem.code,
      phrase`gave up joining after ${retryMax} attempts: ${problem}`,
    );
    return step({ name, attempt: "off", failures, problem }, { type: "giveUp", reason });
  }
  return step({ name, attempt: "idle", failures, problem }, { type: "attemptAfterBackoff", failures });
}

function wantAttempt(state: Running, ...others: Effect[]): Step {
  if (state.attempt === "idle") return step(state, { type: "attemptSoon" }, ...others);
  return step(state.attempt === "off" ? state : { ...state, attempt: "repeat" }, ...others);
}

function loseContact(state: Running, problem: TsagentError | undefined): Running {
  return { ...move(state, ON_CONTACT_LOST), problem };
}

function move(state: Running, moves: Moves): Running {
  return { ...state, name: moves[state.name] ?? state.name };
}

function step(state: State, ...effects: Effect[]): Step {
  return { state, effects };
}

/** Whether we act under our name: answer pings for it, probe others and gossip. */
export function isAnnounced(state: State): boolean {
  const name = state.name === "leaving" ? state.from : state.name;
  return name === "announcing" || name === "member" || name === "verifying";
}

/** Whether the agent counts itself a member, and so may write to the catalog. */
export function isMember({ name }: State): boolean {
  return name === "member" || name === "reclaiming";
}

/** Whether this run has been a member at any time. */
export function hasJoined(state: State): boolean {
  const name = state.name === "leaving" ? state.from : state.name;
  return name !== "joining" && name !== "announcing";
}

/** Whether nobody may hear that we are alive, not even a peer that asks. */
export function isAside(state: State): boolean {
  return state.name === "aside";
}

export function isLeaving(state: State): state is Exclude<State, Running> {
  return state.name === "leaving" || state.name === "left";
}

/** The state as users see it. `alone` means that there is nobody to try. */
export type Phase = "alone" | "joining" | "member" | "leaving" | "left";

export function phaseOf(state: State, hasPeers: boolean): Phase {
  if (isLeaving(state)) return state.name;
  if (isMember(state)) return "member";
  return state.attempt !== "off" && hasPeers ? "joining" : "alone";
}

export function noServerAnswers(detail?: string): TsagentError {
  const message = "we are in a pool, but no server in it answers";
  return new TsagentError("NO_SERVERS", detail ? `${message}: ${detail}` : message);
}
