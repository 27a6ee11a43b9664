import { formatEndpoint } from "../runtime/address.js";
import type { Context } from "../runtime/context.js";
import type { TsagentError } from "../runtime/errors.js";
import { randomInt } from "../runtime/random.js";
import type { Server } from "./caller.js";
import { Connection, MOST_PATIENCE_TICKS } from "./connection.js";
import type { Link, LinkEvents } from "./link.js";

/** Doubles with each failure in a row, so that a server that is only slow is reached in the end. */
const FIRST_PATIENCE_TICKS = 4;
/** A server at its rate limit answers and refuses in turn, which would fill the log. */
export const RATE_LIMIT_LOG_MS = 60_000;

export interface PooledServer {
  readonly server: Server;
  connection?: Connection;
  /** Cleared by the next answer. */
  lastError?: TsagentError;
  lostConnections: number;
  /** When a call last asked for this server by name. */
  pinnedAt?: number;
  rateLimitLoggedAt?: number;
}

export type Dial = (server: Server, events: LinkEvents) => Link;

/** The servers in order of use, each with at most one connection that takes calls. Calls go to the first. */
export class ServerPool {
  readonly #context: Context;
  readonly #dial: Dial;
  readonly #connections = new Set<Connection>();
  #order: PooledServer[] = [];

  constructor(context: Context, dial: Dial) {
    this.#context = context;
    this.#dial = dial;
  }

  get order(): readonly PooledServer[] {
    return this.#order;
  }

  /** Those that are retiring too. */
  get connections(): ReadonlySet<Connection> {
    return this.#connections;
  }

  /** Servers that stay keep their order. Calls to one that goes may finish. */
  update(servers: readonly Server[]): void {
    const fresh = new Map(servers.map((server) => [identity(server), server]));
    this.#order = this.#order.filter(({ server, connection }) => {
      const stays = fresh.delete(identity(server));
      if (!stays) connection?.retire();
      return stays;
    });
    // A random place spreads agents over the servers, but never takes calls from a connection that works.
    const first = this.#order[0]?.connection?.usable && !this.#order[0].lastError ? 1 : 0;
    for (const server of fresh.values()) {
      const at = first + randomInt(this.#context.random, this.#order.length + 1 - first);
      this.#order.splice(at, 0, { server, lostConnections: 0 });
    }
  }

  find(server: Server): PooledServer | undefined {
    return this.#order.find((pooled) => isSameServer(pooled.server, server));
  }

  connectionTo(pooled: PooledServer): Connection {
    if (pooled.connection?.usable) return pooled.connection;
    const { server } = pooled;
    const connection = new Connection(this.#context, {
      label: `${server.name} (${formatEndpoint(server)})`,
      patienceTicks: Math.min(MOST_PATIENCE_TICKS, FIRST_PATIENCE_TICKS * 2 ** pooled.lostConnections),
      open: (events) => this.#dial(server, events),
      closed: (error) => {
        this.#connections.delete(connection);
        if (pooled.connection !== connection) return;
        pooled.connection = undefined;
        if (!error) return;
        pooled.lostConnections++;
        this.failed(pooled, error);
      },
    });
    this.#connections.add(connection);
    return (pooled.connection = connection);
  }

  answered(pooled: PooledServer): void {
    if (pooled.lastError && pooled.lastError.code !== "RATE_LIMITED")
      this.#context.log.info({ server: pooled.server.name }, "a server answers again");
    pooled.lastError = undefined;
    pooled.lostConnections = 0;
  }

  /** Moves the server to the back. A fault is logged once, however many calls meet it. */
  failed(pooled: PooledServer, error: TsagentError): void {
    if (!this.#remove(pooled)) return;
    this.#order.push(pooled);
    const now = this.#context.clock.now();
    const isRateLimit = error.code === "RATE_LIMITED";
    const isNews = isRateLimit
      ? now - (pooled.rateLimitLoggedAt ?? -Infinity) >= RATE_LIMIT_LOG_MS
      : pooled.lastError?.code !== error.code;
    if (isNews) {
      if (isRateLimit) pooled.rateLimitLoggedAt = now;
      this.#context.log.warn({ server: pooled.server.name, error: error.message }, "trouble with a server");
    }
    pooled.lastError = error;
  }

  prefer(pooled: PooledServer): void {
    if (this.#remove(pooled)) this.#order.unshift(pooled);
  }

  #remove(pooled: PooledServer): boolean {
    const at = this.#order.indexOf(pooled);
    if (at >= 0) this.#order.splice(at, 1);
    return at >= 0;
  }
}

export function isSameServer(one: Server, other: Server): boolean {
  return one === other || identity(one) === identity(other);
}

function identity({ name, host, port, useTls, streams }: Server): string {
  return `${host} ${port} ${useTls} ${streams} ${name}`;
}
