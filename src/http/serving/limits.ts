import type { IncomingMessage } from "node:http";
import type { ServerOptions } from "node:https";
import type { HttpTimeouts } from "../options.js";
import { HUNG_UP } from "./hang-up.js";
import { HttpError } from "../messages/reply.js";

/** For each listener. It is high because Prometheus holds a connection for each service that it watches. */
export const MAX_CONNECTIONS = 4096;
/** Requests in progress. Pipelining lets one connection have several. */
export const MAX_REQUESTS = 4096;
/** The request line and the headers together. */
export const MAX_HEAD_BYTES = 64 * 1024;
export const MAX_BODY_BYTES = 512 * 1024;
/** The total for bodies that are still arriving. Past it, only bodies over `SMALL_BODY_BYTES` are refused. */
export const MAX_ARRIVING_BYTES = 32 * 1024 * 1024;
const SMALL_BODY_BYTES = 16 * 1024;

const TIMEOUTS = {
  readHeaderTimeoutMs: 10_000,
  readTimeoutMs: 30_000,
  /** Longer than the 90 s of Go's clients, so that they close first and never write to a closing connection. */
  idleTimeoutMs: 120_000,
  handshakeTimeoutMs: 10_000,
};
/** Node's timers hold no more. */
export const MAX_TIMEOUT_MS = 2 ** 31 - 2_000;

/** Under Node's names. */
export function serverTimeouts(given: HttpTimeouts): ServerOptions {
  const msOf = (name: keyof typeof TIMEOUTS): number =>
    Math.min(Math.ceil(given[name] ?? TIMEOUTS[name]), MAX_TIMEOUT_MS);
  // Node refuses a limit on the headers that is longer than the one on the whole request.
  const requestTimeout = given.readTimeoutMs
    ? msOf("readTimeoutMs")
    : Math.max(msOf("readTimeoutMs"), msOf("readHeaderTimeoutMs"));
  const headersTimeout = Math.min(msOf("readHeaderTimeoutMs"), requestTimeout);
  return {
    requestTimeout,
    headersTimeout,
    keepAliveTimeout: msOf("idleTimeoutMs"),
    handshakeTimeout: msOf("handshakeTimeoutMs"),
    connectionsCheckingInterval: Math.ceil(Math.min(headersTimeout, TIMEOUTS.readHeaderTimeoutMs) / 2),
  };
}

/** A connection with no traffic for this long is closed. It must exceed the longest blocking query. */
export const STALLED_MS = 12 * 60_000;

export class BodyReader {
  #arrivingBytes = 0;

  /** Refuses as soon as the size is known to pass `maxBytes`. The rest is then read and dropped. */
  read(message: IncomingMessage, maxBytes: number): Promise<Buffer> {
    const tooLarge = (): HttpError =>
      new HttpError(413, `Request body too large, max size: ${maxBytes} bytes`);
    if (Number(message.headers["content-length"]) > maxBytes) return Promise.reject(tooLarge());
    return new Promise((resolve, reject) => {
      let chunks: Buffer[] = [];
      let size = 0;
      const finish = (error?: Error): void => {
        if (error) reject(error);
        else resolve(chunks.length === 1 ? chunks[0]! : Buffer.concat(chunks));
        message.off("data", onData);
        this.#arrivingBytes -= size;
        chunks = [];
        size = 0;
      };
      const onData = (chunk: Buffer): void => {
        chunks.push(chunk);
        size += chunk.length;
        this.#arrivingBytes += chunk.length;
        if (size > maxBytes) finish(tooLarge());
        else if (size > SMALL_BODY_BYTES && this.#arrivingBytes > Math.max(MAX_ARRIVING_BYTES, maxBytes)) {
          finish(new HttpError(429, "Too many large request bodies are arriving at once"));
        }
      };
      message.on("data", onData);
      message.on("end", finish);
      message.on("error", () => finish(HUNG_UP));
    });
  }
}
