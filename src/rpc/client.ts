import { type Cancel, repeat } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { type ErrorCode, TsagentError } from "../runtime/errors.js";
import { randomInt } from "../runtime/random.js";
import { Topic } from "../runtime/topic.js";
import { abortError, waitFor } from "../runtime/wait.js";
import { BlockingWait } from "./blocking.js";
import type { Caller, CallOptions, Server } from "./caller.js";
import { Failure } from "./failure.js";
import { openLink } from "./link.js";
import { encodeRequest } from "./messages.js";
import { type ArgsOf, type Method, type ReplyOf, traitsOf } from "./methods.js";
import { Retries } from "./retries.js";
import { type Dial, type PooledServer, ServerPool } from "./server-pool.js";
import type { TlsCredentials } from "./tls/credentials.js";
import type { QueryMeta } from "./types.js";

/** Counted apart, so that watchers cannot crowd out the catalog's writes. */
export const MAX_BLOCKING_QUERIES = 4_096;
export const MAX_OTHER_CALLS = 4_096;

/** Consul's `rpc_client_timeout`. A dead connection is noticed much sooner, by its watchdog. */
const CALL_TIMEOUT_MS = 60_000;
/** Beyond a blocking query's wait: a server may first hold it for an election. */
const BLOCKING_GRACE_MS = 15_000;
export const REBALANCE_MS = 120_000;
/** A server that was asked for by name this lately keeps its connection through a rebalance. */
const PINNED_MS = 30_000;

export interface RpcOptions {
  tls?: TlsCredentials;
  /** The IP that connections come from. */
  localAddress?: string;
  /** Ours. A server that answers for it without knowing a leader is passed over. */
  datacenter?: string;
  /** Replaces the network. */
  dial?: Dial;
}

export interface ServerState extends Server {
  /** Why the last call to it failed, unless it has answered since. */
  readonly lastError: TsagentError | undefined;
}

export interface RpcStats {
  calls: number;
  blockingQueries: number;
  connections: number;
  streams: number;
  /** Calls that we have given up and that a server still works on. They hold no memory here. */
  abandoned: number;
}

export interface FinishedCall {
  method: Method;
  durationMs: number;
  /** Set if it failed. */
  code?: ErrorCode;
}

/** Calls the servers that gossip has found: one at a time, moving on when it fails, and retrying what is safe. */
export class RpcClient implements Caller {
  readonly serversChanged = new Topic();
  /** Calls now go to another server, although the last one works. */
  readonly rebalanced = new Topic();
  /** Blocking queries are left out, since their time is mostly a wait for a change. */
  readonly finished = new Topic<FinishedCall>();
  readonly #context: Context;
  readonly #datacenter: string | undefined;
  readonly #tls: TlsCredentials | undefined;
  readonly #pool: ServerPool;
  readonly #closing = new Topic();
  readonly #inFlight = { calls: 0, blockingQueries: 0 };
  #stopRebalancing: Cancel | undefined;
  #closed = false;

  constructor(context: Context, { tls, localAddress, datacenter, dial }: RpcOptions = {}) {
    this.#context = context;
    this.#datacenter = datacenter;
    this.#tls = tls;
    dial ??= (server, events) => openLink(server, { tls: tls?.securerFor(server), localAddress }, events);
    this.#pool = new ServerPool(context, dial);
    if (!tls) return;
    const retireAll = (): void => this.#pool.connections.forEach((connection) => connection.retire());
    this.#closing.on(tls.changed.on(retireAll));
  }

  setServers(servers: readonly Server[]): void {
    if (this.#closed) return;
    this.#pool.update(servers);
    const { clock, random } = this.#context;
    const delayMs = (): number => REBALANCE_MS * (1 + random() / 2);
    if (servers.length > 1) this.#stopRebalancing ??= repeat(clock, delayMs, () => void this.#rebalance());
    this.serversChanged.emit();
  }

  /** In order of use. */
  servers(): ServerState[] {
    return this.#pool.order.map(({ server, lastError }) => ({ ...server, lastError }));
  }

  /** The first, and any other that we hold a connection to. */
  serversInUse(): Server[] {
    return this.#pool.order
      .filter(({ connection }, at) => at === 0 || connection)
      .map(({ server }) => server);
  }

  stats(): RpcStats {
    const stats = { ...this.#inFlight, connections: this.#pool.connections.size, streams: 0, abandoned: 0 };
    for (const connection of this.#pool.connections) {
      stats.streams += connection.streams;
      stats.abandoned += connection.abandoned;
    }
    return stats;
  }

  async call<M extends Method>(method: M, args: ArgsOf<M>, options: CallOptions = {}): Promise<ReplyOf<M>> {
    const { clock, counters } = this.#context;
    const startedAt = clock.now();
    const wait = BlockingWait.of(clock, args);
    const kind = this.#admit(wait !== undefined);
    let retries: Retries | undefined;
    let code: ErrorCode | undefined;
    try {
      if (this.#tls?.awaitsCertificate) {
        this.#firstServer(options.signal);
        await this.#tls.certificateIssued(options.signal);
      }
      for (;;) {
        const first = this.#firstServer(options.signal);
        const pooled = options.server ? this.#pin(options.server) : first;
        try {
          const reply = await this.#attempt(pooled, method, args, options, wait);
          if (this.#showsNoLeader(method, args, reply)) this.#pool.failed(pooled, noLeader());
          else this.#pool.answered(pooled);
          if (!wait?.goesOnAfter(reply)) return reply as ReplyOf<M>;
          retries = undefined;
        } catch (failure) {
          if (!(failure instanceof Failure)) throw failure;
          if (failure.fate !== "final") this.#pool.failed(pooled, failure.error);
          const idempotent = options.idempotent ?? traitsOf(method).idempotent;
          retries ??= new Retries(this.#context, idempotent, wait ? clock.now() : startedAt);
          const delayMs = retries.delayMs(failure, pooled, this.#pool.order[0]);
          if (delayMs === undefined || options.retry === false || options.server) throw failure.error;
          counters.add("rpc_retries");
          if (delayMs > 0) await this.#pause(delayMs, options.signal);
        }
      }
    } catch (error) {
      counters.add(options.signal?.aborted ? "rpc_calls_abandoned" : "rpc_calls_failed");
      code = error instanceof TsagentError ? error.code : "INTERNAL";
      throw error;
    } finally {
      this.#inFlight[kind]--;
      if (!wait) this.#noteFinished({ method, durationMs: clock.now() - startedAt, code });
    }
  }

  /** Calls in flight fail with CLOSED. */
  close(): void {
    this.#closed = true;
    this.#stopRebalancing?.();
    this.#closing.emit();
    for (const connection of this.#pool.connections) connection.close();
  }

  #noteFinished(call: FinishedCall): void {
    this.#context.counters.observe("rpc", call.durationMs);
    this.finished.emit(call);
  }

  #admit(blocking: boolean): "calls" | "blockingQueries" {
    const kind = blocking ? "blockingQueries" : "calls";
    const limit = blocking ? MAX_BLOCKING_QUERIES : MAX_OTHER_CALLS;
    if (this.#inFlight[kind] >= limit) {
      this.#context.counters.add("rpc_calls_refused");
      const what = blocking ? "blocking queries" : "calls";
      throw new TsagentError("LIMIT_EXCEEDED", `${limit} ${what} are already waiting for the servers`);
    }
    this.#context.counters.add("rpc_calls");
    this.#inFlight[kind]++;
    return kind;
  }

  #firstServer(signal: AbortSignal | undefined): PooledServer {
    if (signal?.aborted) throw abortError(signal);
    if (this.#closed) throw new TsagentError("CLOSED", "the agent has stopped");
    const first = this.#pool.order[0];
    // Consul's words, which its clients look for.
    if (!first) throw new TsagentError("NO_SERVERS", "No known Consul servers");
    return first;
  }

  #pin(server: Server): PooledServer {
    const pooled = this.#pool.find(server);
    if (!pooled) throw new TsagentError("CONNECTION_FAILED", `${server.name} is no longer a live server`);
    pooled.pinnedAt = this.#context.clock.now();
    return pooled;
  }

  /** A server that is cut off from the others still answers stale reads, from a catalog that no longer changes. */
  #showsNoLeader(
    method: Method,
    args: { Datacenter?: string; AllowStale?: boolean },
    reply: unknown,
  ): boolean {
    // Consul 1.8 clears `KnownLeader` in every reply to this one.
    if (method === "ConnectCA.Roots") return false;
    const isOurs = this.#datacenter !== undefined && args.Datacenter === this.#datacenter;
    return isOurs && args.AllowStale === true && (reply as Partial<QueryMeta> | null)?.KnownLeader === false;
  }

  #attempt(
    pooled: PooledServer,
    method: Method,
    args: object,
    options: CallOptions,
    wait?: BlockingWait,
  ): Promise<unknown> {
    const traits = traitsOf(method);
    const bytes = encodeRequest(method, wait ? wait.nextArgs(pooled.connection?.abandoned ?? 0) : args);
    return this.#pool.connectionTo(pooled).call({
      method,
      bytes,
      byteFields: options.byteFields ?? traits.byteFields,
      repeatable: options.retry === false || (options.idempotent ?? traits.idempotent),
      blocking: wait !== undefined,
      timeoutMs: options.timeoutMs ?? (wait ? wait.holdMs + BLOCKING_GRACE_MS : CALL_TIMEOUT_MS),
      signal: options.signal,
    });
  }

  /** Ends early when the client closes. */
  #pause(ms: number, signal: AbortSignal | undefined): Promise<void> {
    if (this.#closed) return Promise.resolve();
    return waitFor((resolve) => {
      const cancels = [this.#context.clock.after(ms, resolve), this.#closing.on(resolve)];
      return () => cancels.forEach((cancel) => cancel());
    }, signal);
  }

  /** Spreads agents evenly again after a server was away. Calls move only to a server that knows a leader. */
  async #rebalance(): Promise<void> {
    const pool = this.#pool;
    const candidate = pool.order[randomInt(this.#context.random, pool.order.length)];
    if (candidate && candidate !== pool.order[0]) {
      const leader = await this.#attempt(candidate, "Status.Leader", {}, {}).catch(() => "");
      if (leader) {
        pool.answered(candidate);
        pool.prefer(candidate);
        this.rebalanced.emit();
      }
    }
    const idleSince = this.#context.clock.now() - PINNED_MS;
    for (const { connection, pinnedAt = -Infinity } of pool.order.slice(1)) {
      if (pinnedAt < idleSince) connection?.retire();
    }
  }
}

function noLeader(): TsagentError {
  return new TsagentError("NO_LEADER", "No cluster leader");
}
