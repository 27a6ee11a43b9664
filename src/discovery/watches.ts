import type { BlockingMethod, ReplyOf } from "../rpc/methods.js";
import type { Cancel } from "../runtime/clock.js";
import { TsagentError } from "../runtime/errors.js";
import { LruMap } from "../runtime/lru-map.js";
import { waitFor } from "../runtime/wait.js";
import { BlockingQuery } from "./blocking-query.js";
import { type Blocking, heldRead } from "./held-read.js";
import { type OwnWrite, type ServiceQuery, type ServiceReply, ServiceView } from "./services/service-view.js";
import { StreamOffers } from "./services/stream-offers.js";
import type { Query, QueryParts, SharedQuery } from "./shared-query.js";
import type { WatchState } from "./state.js";
import type { Upstream } from "./upstream.js";

export type { Query, ServiceReply, WatchState };

const MAX_WATCHES = 4096;
/** Queries that only a recent `read` keeps open. Beyond this many, the least recently read one ends. */
export const MAX_LINGERING = 256;
const LINGER_MS = 5 * 60_000;

export interface ServiceScope {
  datacenter?: string;
  peer?: string;
  /** Undefined follows the default token. */
  token?: string;
}

/** Every instance of a service. Callers pick by tag and health themselves, so that all can share this one query. */
export function serviceQuery(name: string, { datacenter, peer, token }: ServiceScope = {}): ServiceQuery {
  const args = { ServiceName: name, Datacenter: datacenter, PeerName: peer, Token: token, AllowStale: true };
  return { method: "Health.ServiceNodes", args };
}

const SERVICE_FIELDS = new Set(Object.keys(serviceQuery("").args));

interface Lingering {
  readAt: number;
  cancelTimer: Cancel;
  unwatch: Cancel;
}

export interface WatchesOptions {
  useStreaming?: boolean;
  /** Throws if a caller's `read` or `hold` may not go to the servers now. Open queries go on regardless. */
  admit?(): void;
}

/** Open queries on what others own. Everyone who asks the same thing with the same token shares one. */
export class Watches {
  readonly #parts: QueryParts<Upstream>;
  readonly #admit: () => void;
  readonly #offers: StreamOffers;
  readonly #queries = new Map<string, SharedQuery>();
  readonly #lingering = new LruMap<string, Lingering>(MAX_LINGERING, endLingering);
  #closed = false;

  constructor(parts: QueryParts<Upstream>, { useStreaming = true, admit = () => {} }: WatchesOptions = {}) {
    this.#admit = admit;
    this.#parts = parts;
    this.#offers = new StreamOffers(parts.context, useStreaming);
  }

  get size(): number {
    return this.#queries.size;
  }

  /**
   * Calls `listener`, which must not throw, with each new state, and at once if there already is one.
   * Replies are shared: do not change them. The last state of all has the error CLOSED.
   */
  watch<M extends BlockingMethod>(
    query: Query<M>,
    listener: (state: WatchState<ReplyOf<M>>) => void,
  ): Cancel {
    const key = this.#keyOf(query);
    const shared = this.#queries.get(key) ?? this.#open(key, query);
    const { answer } = shared;
    const listen = (state: WatchState): void => listener(state as WatchState<ReplyOf<M>>);
    answer.listeners.add(listen);
    if (answer.state) listen(answer.state);
    return () => {
      if (!answer.listeners.delete(listen) || answer.listeners.size > 0) return;
      shared.stop();
      this.#queries.delete(key);
    };
  }

  /** The state of a query that is already open and has had its first outcome. */
  peek<M extends BlockingMethod>(query: Query<M>): WatchState<ReplyOf<M>> | undefined {
    return this.#queries.get(this.#keyOf(query))?.answer.state as WatchState<ReplyOf<M>> | undefined;
  }

  /** Resolves once an open query knows whether ACLs are why its answer is empty. */
  async explained(query: Query): Promise<void> {
    await this.#queries.get(this.#keyOf(query))?.explained();
  }

  /** A cached read: the query stays open for five minutes after its last use. Rejects only if there is no answer. */
  async read<M extends BlockingMethod>(
    query: Query<M>,
    signal?: AbortSignal,
  ): Promise<WatchState<ReplyOf<M>> & { reply: ReplyOf<M> }> {
    if (!this.#queries.has(this.#keyOf(query))) this.#admit();
    this.linger(query);
    const state =
      this.peek(query) ??
      (await waitFor<WatchState<ReplyOf<M>>>((resolve) => this.watch(query, resolve), signal));
    if (state.reply) return state as WatchState<ReplyOf<M>> & { reply: ReplyOf<M> };
    // The next read asks afresh, unless that would download the same oversized reply.
    if (state.error?.code !== "LIMIT_EXCEEDED") this.#release(this.#keyOf(query));
    throw state.error;
  }

  /** Opens the query if need be, and keeps it open for five minutes more. */
  linger(query: Query): void {
    const { clock } = this.#parts.context;
    const key = this.#keyOf(query);
    const expire = (): void => {
      const leftMs = lingering.readAt + LINGER_MS - clock.now();
      if (leftMs > 0) lingering.cancelTimer = clock.after(leftMs, expire);
      else this.#release(key);
    };
    const lingering = this.#lingering.peek(key) ?? {
      readAt: 0,
      unwatch: this.watch(query, () => {}),
      cancelTimer: clock.after(LINGER_MS, expire),
    };
    lingering.readAt = clock.now();
    this.#lingering.set(key, lingering);
  }

  /** One caller's own blocking query, under the rules of the shared ones. */
  async hold<M extends BlockingMethod>(
    query: Query<M>,
    blocking: Blocking,
    signal: AbortSignal,
  ): Promise<ReplyOf<M>> {
    this.#admit();
    return heldRead(this.#parts, query, blocking, signal);
  }

  get wasRestoredLately(): boolean {
    return this.#parts.freshness.wasRestoredLately;
  }

  /** Whether a watch of this would get a stream, as far as can be told without opening one. */
  mayStream(query: Query): boolean {
    const open = this.#queries.get(this.#keyOf(query));
    if (open) return open instanceof ServiceView && open.canStream;
    return this.#isService(query) && this.#offers.hasAll(this.#parts.upstream.list());
  }

  /** The answer of a stream that is open and beyond doubt. */
  streamed(query: Query): ServiceReply | undefined {
    const open = this.#queries.get(this.#keyOf(query));
    return open instanceof ServiceView && open.isStreaming ? open.answer.state?.reply : undefined;
  }

  /** Resolves once the open views show the write, or are stale. Never rejects. */
  async catchUp(write: OwnWrite): Promise<void> {
    const views = [...this.#queries.values()].flatMap((query) =>
      query instanceof ServiceView ? [query] : [],
    );
    await Promise.all(views.filter((view) => view.isTouchedBy(write)).map((view) => view.catchUp()));
  }

  /** Resolves once each answer that was withdrawn for a change of token has been replaced, if only by an error. */
  async settled(): Promise<void> {
    const answers = [...this.#queries.values()].map(({ answer }) => answer);
    await Promise.all(
      answers.filter((answer) => answer.isInDoubt && !answer.state).map((answer) => answer.outcome()),
    );
  }

  /** Ends the waits after an outage, for when a server or a leader has just arrived. */
  retryNow(): void {
    this.#parts.freshness.checkNow();
    for (const query of this.#queries.values()) query.retryNow();
  }

  close(): void {
    this.#closed = true;
    for (const [key] of this.#lingering) this.#release(key);
    for (const query of this.#queries.values()) query.stop(closed());
    this.#queries.clear();
    this.#parts.freshness.close();
  }

  #keyOf({ method, args }: Query): string {
    const isLocal = this.#parts.freshness.isLocal(args);
    const given = Object.entries(args).filter(
      ([name, value]) => value !== undefined && !(isLocal && name === "Datacenter"),
    );
    return method + JSON.stringify(given.sort());
  }

  #isService(query: Query): query is ServiceQuery {
    const { method, args } = query;
    const isPlain = Object.entries(args).every(
      ([name, value]) => value === undefined || SERVICE_FIELDS.has(name),
    );
    return (
      method === "Health.ServiceNodes" &&
      isPlain &&
      args.AllowStale === true &&
      this.#parts.freshness.isLocal(args)
    );
  }

  #open(key: string, query: Query): SharedQuery {
    if (this.#closed) throw closed();
    if (this.#queries.size >= MAX_WATCHES) {
      throw new TsagentError("LIMIT_EXCEEDED", `more than ${MAX_WATCHES} different watches are open`);
    }
    const opened = this.#isService(query)
      ? (new ServiceView(this.#parts, query, this.#offers) as unknown as SharedQuery)
      : new BlockingQuery(this.#parts, query);
    this.#queries.set(key, opened);
    return opened;
  }

  #release(key: string): void {
    const lingering = this.#lingering.peek(key);
    this.#lingering.delete(key);
    if (lingering) endLingering(lingering);
  }
}

function endLingering({ cancelTimer, unwatch }: Lingering): void {
  cancelTimer();
  unwatch();
}

function closed(): TsagentError {
  return new TsagentError("CLOSED", "the agent has stopped");
}
