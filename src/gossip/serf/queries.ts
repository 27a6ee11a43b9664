import { ipFromBytes } from "../../runtime/address.js";
import type { Context } from "../../runtime/context.js";
import { compilePattern, withMatchTimeout } from "../../runtime/pattern.js";
import type { Messenger } from "../messenger.js";
import type { Broadcasts } from "../swim/broadcasts.js";
import type { Swim } from "../swim/swim.js";
import { malformed } from "../wire/message-set.js";
import { userMessage } from "../wire/messages.js";
import { addressBytes, tagsOf } from "../wire/node.js";
import { queryFilters, type SerfBody, serfMessages } from "../wire/serf-messages.js";
import type { KeyQueries } from "./key-queries.js";
import { RecentLog } from "./recent-log.js";
import type { MemberStatus, MemberTable } from "./member-table.js";

type Query = SerfBody<"query">;

export const CONFLICT_QUERY = "_serf_conflict";
const FLAG_ACK = 1;
export const FLAG_NO_BROADCAST = 2;
/** The most that Consul lets an operator ask for. */
const MAX_RELAYS = 5;
export const STATUS_NUMBERS: Record<MemberStatus, number> = { alive: 1, leaving: 2, left: 3, failed: 4 };
/** After a pattern has run out of time, others are not tried for this long, so that a series of them cannot stall us. */
const PATTERN_REST_MS = 10_000;

export interface QueriesOptions {
  messenger: Messenger;
  broadcasts: Broadcasts;
  swim: Swim;
  members: MemberTable;
  keyQueries: KeyQueries;
}

/** Passes queries on, acknowledges them, and answers Serf's own. Consul's clients answer no others. */
export class Queries {
  readonly recent = new RecentLog<undefined>();
  readonly #context: Context;
  readonly #options: QueriesOptions;
  #patternsRestUntil = 0;

  constructor(context: Context, options: QueriesOptions) {
    this.#context = context;
    this.#options = options;
  }

  handle(query: Query, raw: Buffer): void {
    const { broadcasts, keyQueries, messenger } = this.#options;
    const { clock, counters } = this.#context;
    const aboutKeys = keyQueries.handles(query.Name);
    // Serf's `shouldProcessQuery` and `handleInstallKey` index these unchecked, so an empty one would crash Go members.
    if (query.Filters.some((filter) => filter.length === 0)) throw malformed("a query has an empty filter");
    if (aboutKeys && query.Payload.length === 0) throw malformed("a key query has no payload");
    if (!this.recent.add(query.LTime, String(query.ID), undefined)) return;
    counters.add("gossip_queries");
    if (!(query.Flags & FLAG_NO_BROADCAST)) broadcasts.add("queries", userMessage(raw));
    if (!query.Filters.every((filter) => this.#passes(filter))) return;

    if (query.Flags & FLAG_ACK) this.#respond(query, FLAG_ACK);
    if (query.Name === CONFLICT_QUERY) this.#answerConflict(query);
    if (!aboutKeys) return;
    const deadline = clock.now() + Number(query.Timeout) / 1e6;
    keyQueries
      .answer(query.Name, query.Payload)
      .then((answer) => clock.now() <= deadline && this.#respond(query, 0, answer))
      .catch(messenger.drop);
  }

  /** Forwards a response for a member that may have no path of its own to the asker. */
  relay({ DestAddr }: SerfBody<"relay">, response: Buffer): void {
    if (serfMessages.decode(response).kind !== "queryResponse") throw malformed("a relay holds no response");
    this.#context.counters.add("gossip_responses_relayed");
    this.#options.messenger.send(
      { host: ipFromBytes(DestAddr.IP), port: DestAddr.Port },
      userMessage(response),
    );
  }

  #passes(bytes: Buffer): boolean {
    const { self } = this.#options.swim;
    const { clock } = this.#context;
    const filter = queryFilters.decode(bytes);
    if (filter.kind === "names") return filter.body.includes(self.name);
    if (clock.now() < this.#patternsRestUntil) return false;
    const pattern = compilePattern(filter.body.Expr);
    const value = new Map(Object.entries(tagsOf(self))).get(filter.body.Tag) ?? "";
    try {
      return withMatchTimeout(() => pattern.test(value));
    } catch (error) {
      this.#patternsRestUntil = clock.now() + PATTERN_REST_MS;
      throw error;
    }
  }

  /** Two members claim one name, and one of them asks where we believe it to live. */
  #answerConflict(query: Query): void {
    const { members, swim } = this.#options;
    const name = query.Payload.toString();
    if (name === swim.self.name) return;
    const entry = members.get(name);
    if (!entry) return this.#respond(query, 0, serfMessages.encode("conflictResponse", null));
    const { node, status } = entry;
    const [ProtocolMin, ProtocolMax, ProtocolCur, DelegateMin, DelegateMax, DelegateCur] = Buffer.from(
      node.versions,
      "latin1",
    );
    const member = serfMessages.encode("conflictResponse", {
      Name: name,
      Addr: addressBytes(node),
      Port: node.port,
      Tags: new Map(Object.entries(tagsOf(node))),
      Status: STATUS_NUMBERS[status],
      ...{ ProtocolMin, ProtocolMax, ProtocolCur, DelegateMin, DelegateMax, DelegateCur },
    });
    this.#respond(query, 0, member);
  }

  #respond({ LTime, ID, Addr, Port, SourceNode, RelayFactor }: Query, Flags: number, Payload?: Buffer): void {
    const { messenger, swim } = this.#options;
    const response = serfMessages.encode("queryResponse", {
      LTime,
      ID,
      From: swim.self.name,
      Flags,
      Payload,
    });
    messenger.send({ host: ipFromBytes(Addr), port: Port }, userMessage(response));
    if (RelayFactor === 0 || swim.size <= RelayFactor) return;
    const header = serfMessages.encode("relay", {
      DestAddr: { IP: Addr, Port, Zone: "" },
      DestName: SourceNode,
    });
    for (const { node } of swim.peers.pick(
      Math.min(RelayFactor, MAX_RELAYS),
      (peer) => peer.state === "alive",
    )) {
      messenger.send(node, userMessage(Buffer.concat([header, response])));
    }
  }
}
