import type { Context } from "../../runtime/context.js";
import { Topic } from "../../runtime/topic.js";
import { MAX_EVENT_BYTES } from "../limits.js";
import type { Broadcasts } from "../swim/broadcasts.js";
import { isLive } from "../swim/peer-table.js";
import type { Swim } from "../swim/swim.js";
import type { Codec } from "../wire/codec.js";
import { malformed } from "../wire/message-set.js";
import { userMessage } from "../wire/messages.js";
import { type SerfBody, serfMessages } from "../wire/serf-messages.js";
import { LamportClock } from "./lamport.js";
import { Queries, type QueriesOptions } from "./queries.js";
import { RecentLog } from "./recent-log.js";
import type { Intent, MemberTable } from "./member-table.js";

export interface UserEvent {
  readonly name: string;
  readonly payload: Buffer;
  readonly ltime: bigint;
}

/**
 * Serf's `MergeRemoteState` adds one to a left member's time at every push/pull, so an old leave can overtake an
 * intent that is only just newer. Ours skip this far ahead.
 */
const INTENT_LEAD = 16n;

/** The layer above SWIM: intents to join and leave, user events and queries, each ordered by a Lamport clock. */
export class Serf {
  readonly userEvents = new Topic<UserEvent>();
  /** Someone has announced that we are leaving, and we are not. */
  readonly forcedOut = new Topic<{ prune: boolean }>();
  /** Answers to queries, which may be those of an earlier holder of our address. */
  readonly responses = new Topic<SerfBody<"queryResponse">>();
  readonly memberClock = new LamportClock();
  readonly events = new RecentLog<UserEvent>();
  readonly queries: Queries;
  readonly #context: Context;
  readonly #codec: Codec;
  readonly #swim: Swim;
  readonly #members: MemberTable;
  readonly #broadcasts: Broadcasts;
  /** The time of our own latest intent. */
  #ownTime = 0n;

  constructor(context: Context, options: QueriesOptions) {
    this.#context = context;
    this.#codec = options.messenger.codec;
    this.#swim = options.swim;
    this.#members = options.members;
    this.#broadcasts = options.broadcasts;
    this.queries = new Queries(context, options);
    options.swim.changed.on(({ peer }) => {
      if (isLive(peer)) this.#members.sawAlive(peer.node);
      else this.#members.sawGone(peer.node.name, peer.state === "left");
    });
  }

  handle(payload: Buffer): void {
    const { kind, body, raw } = serfMessages.decode(payload, this.#codec.decode);
    switch (kind) {
      case "join":
      case "leave": {
        const intent = { kind, ltime: body.LTime, prune: kind === "leave" && body.Prune };
        if (this.#applyIntent(body.Node, intent))
          this.#broadcasts.add("intents", userMessage(raw), body.Node);
        return;
      }
      case "userEvent":
        if (this.#acceptEvent(body.LTime, body.Name, body.Payload))
          this.#broadcasts.add("events", userMessage(raw));
        return;
      case "query":
        return this.queries.handle(body, raw);
      case "relay":
        return this.queries.relay(body, payload.subarray(raw.length));
      case "queryResponse":
        return this.responses.emit(body);
      default:
        throw malformed(`a Serf ${kind} message cannot stand alone`);
    }
  }

  /** A new intent of our own, which overrides any earlier word on our status. */
  ownIntent(kind: "join" | "leave"): Buffer {
    this.memberClock.witness(this.memberClock.time + INTENT_LEAD);
    this.#ownTime = this.memberClock.take();
    return serfMessages.encode(kind, { LTime: this.#ownTime, Node: this.#swim.self.name });
  }

  /** Announces that another member has left. */
  leaveIntentFor(name: string, prune: boolean): Buffer {
    return serfMessages.encode("leave", { LTime: this.memberClock.take(), Node: name, Prune: prune });
  }

  /** With `onlyUs`, just the clocks and our own status. */
  localState(onlyUs: boolean): SerfBody<"state"> {
    const StatusLTimes = new Map([[this.#swim.self.name, this.#ownTime]]);
    const LeftMembers: string[] = [];
    for (const { node, status, ltime } of onlyUs ? [] : this.#members.all()) {
      StatusLTimes.set(node.name, ltime);
      if (status === "left") LeftMembers.push(node.name);
    }
    if (this.#swim.leaving) LeftMembers.push(this.#swim.self.name);
    const Events = [...(onlyUs ? [] : this.events.entries())].map(({ ltime, item }) => ({
      LTime: ltime,
      Events: [{ Name: item.name, Payload: item.payload }],
    }));
    const clocks = { EventLTime: this.events.clock.time, QueryLTime: this.queries.recent.clock.time };
    return { LTime: this.memberClock.time, StatusLTimes, LeftMembers, Events, ...clocks };
  }

  /** `skipHistory` is for a newcomer, which should not act on events from before its time. */
  mergeClocks(theirs: SerfBody<"state">, skipHistory: boolean): void {
    this.memberClock.witness(theirs.LTime - 1n);
    this.events.clock.witness(theirs.EventLTime - 1n);
    this.queries.recent.clock.witness(theirs.QueryLTime - 1n);
    if (skipHistory) this.events.ignoreBefore(theirs.EventLTime);
  }

  mergeState(theirs: SerfBody<"state">): void {
    const left = new Set(theirs.LeftMembers);
    for (const [name, ltime] of theirs.StatusLTimes) {
      const status = this.#members.get(name)?.status;
      if (name === this.#swim.self.name) {
        // Only a leave intent can have given us a time newer than our own, so treat it as one, and refute it.
        this.#applyIntent(name, { kind: "leave", ltime: left.has(name) ? ltime + 1n : ltime });
      } else if (left.has(name)) {
        // One more, as in `MergeRemoteState`, because the peer may hold only the time at which that member joined.
        if (status === "failed") this.#applyIntent(name, { kind: "leave", ltime: ltime + 1n });
      } else if (status === "alive" || status === "leaving") {
        this.#applyIntent(name, { kind: "join", ltime });
      }
    }
    for (const slot of theirs.Events) {
      for (const { Name, Payload } of slot?.Events ?? []) this.#acceptEvent(slot!.LTime, Name, Payload);
    }
  }

  #applyIntent(name: string, intent: Intent): boolean {
    this.memberClock.witness(intent.ltime);
    // The clock stops at the largest 64-bit time, and an intent there could never be overridden.
    if (intent.ltime >= this.memberClock.time) return false;
    if (name !== this.#swim.self.name) return this.#members.applyIntent(name, intent);
    if (intent.kind === "leave" && intent.ltime > this.#ownTime && !this.#swim.leaving) {
      this.forcedOut.emit({ prune: intent.prune ?? false });
    }
    return false;
  }

  #acceptEvent(ltime: bigint, name: string, payload: Buffer): boolean {
    if (name.length + payload.length > MAX_EVENT_BYTES) return false;
    const event = { name, payload: Buffer.from(payload), ltime };
    if (!this.events.add(ltime, `${name.length}:${name}${payload.toString("latin1")}`, event)) return false;
    this.#context.counters.add("gossip_user_events");
    this.userEvents.emit(event);
    return true;
  }
}
