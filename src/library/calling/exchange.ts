import type { Cancel, Clock } from "../../runtime/clock.js";
import { errnoOf, TsagentError } from "../../runtime/errors.js";
import { merge } from "../../runtime/merge.js";
import type { Instance } from "../types/data.js";
import type { Attempt } from "./destination.js";
import {
  type Dispatcher,
  type DispatchOptions,
  fail,
  type Handler,
  intercept,
  type Interceptor,
} from "./undici.js";

const IDEMPOTENT_METHODS = ["GET", "HEAD", "OPTIONS", "PUT", "DELETE"];
/** A body is kept for a second attempt only if its length is known, and at most this. */
const MAX_KEPT_BODY_BYTES = 16 * 1024 * 1024;
/** A lost host refuses nothing, and `fetch` would wait 10 s for it. This leaves time for one lost SYN. */
const CONNECT_PATIENCE_MS = 2_000;
const UNAVAILABLE = 503;
const FAILING_STATUSES = [502, UNAVAILABLE, 504];
/** These say that the request or the dispatcher is at fault, and would be at any instance. */
const CALLERS_MISTAKES = [
  "UND_ERR_INVALID_ARG",
  "UND_ERR_NOT_SUPPORTED",
  "UND_ERR_REQ_CONTENT_LENGTH_MISMATCH",
  "UND_ERR_CLOSED",
  "UND_ERR_DESTROYED",
];

/** How requests for one origin, such as `https://api.service.consul`, get to an instance. */
export interface Route {
  readonly host: string;
  readonly servername: string;
  readonly clock: Clock;
  originOf(instance: Instance): string;
}

interface Request {
  readonly route: Route;
  readonly dispatcher: Dispatcher;
  readonly options: DispatchOptions;
  readonly handler: Handler;
  readonly isRepeatable: boolean;
}

/** Sends one request of `fetch` to the attempt's instance, and on to others for as long as that is safe. */
export function exchange(
  route: Route,
  attempt: Attempt,
  dispatcher: Dispatcher,
  options: DispatchOptions,
  handler: Handler,
): void {
  const isRepeatable = IDEMPOTENT_METHODS.includes(options.method) && (!options.body || isKeepable(options));
  // `fetch` has made these objects for this one dispatch, and copies would cost a measurable share of it.
  options.headers.host = route.host;
  options.servername = route.servername;
  if (options.body && isRepeatable) options.body = replayable(options.body);
  new Exchange({ route, dispatcher, options, handler, isRepeatable }, attempt).start();
}

function isKeepable({ headers }: DispatchOptions): boolean {
  return Number(headers["content-length"]) <= MAX_KEPT_BODY_BYTES;
}

/** Each reader gets the whole body. Promises are kept, since a reader may be dropped with a read under way. */
function replayable(body: AsyncIterable<Uint8Array>): AsyncIterable<Uint8Array> {
  const source = body[Symbol.asyncIterator]();
  const reads: Promise<IteratorResult<Uint8Array>>[] = [];
  return {
    [Symbol.asyncIterator]() {
      let position = 0;
      return { next: () => (reads[position++] ??= source.next()) };
    },
  };
}

/** The request at one instance. Once it is handed on, `fetch` hears nothing more from this one. */
class Exchange implements Interceptor {
  readonly #request: Request;
  readonly #attempt: Attempt;
  #phase: "connecting" | "sent" | "answering" | "over" | "handed on" = "connecting";
  #cancelPatience: Cancel | undefined;

  constructor(request: Request, attempt: Attempt) {
    this.#request = request;
    this.#attempt = attempt;
  }

  start(): void {
    const { route, dispatcher, options, handler } = this.#request;
    const origin = route.originOf(this.#attempt.instance);
    try {
      dispatcher.dispatch(merge(options, { origin }), intercept(handler, this));
    } catch (error) {
      if (this.failed(error, true)) fail(handler, error);
    }
    if (this.#phase !== "connecting") return;
    this.#cancelPatience = route.clock.after(CONNECT_PATIENCE_MS, () => {
      const error = new TsagentError("TIMEOUT", `no connection to ${origin} in ${CONNECT_PATIENCE_MS} ms`);
      this.#attempt.settle("unreached", error);
      this.#handOn(this.#attempt.retry("unreached"));
    });
  }

  sending(): boolean {
    if (this.#phase === "handed on") return false;
    this.#cancelPatience?.();
    this.#phase = "sent";
    return true;
  }

  responded(status: number): boolean {
    if (status < 200) return true;
    const isFailure = FAILING_STATUSES.includes(status);
    this.#attempt.settle(isFailure ? "failed" : "answered");
    // Servers that are shutting down answer 503. A 502 or 504 is about something behind them, which all share.
    const mayRetry = status === UNAVAILABLE && this.#request.isRepeatable;
    if (mayRetry && this.#handOn(this.#attempt.retry("failed"))) return false;
    if (isFailure) this.#attempt.giveUp();
    this.#phase = "answering";
    return true;
  }

  completed(): void {
    this.#attempt.release();
  }

  failed(error: unknown, isAborted: boolean): boolean {
    const phase = this.#phase;
    if (phase === "handed on") return false;
    this.#phase = "over";
    this.#cancelPatience?.();
    this.#attempt.release();
    if (phase === "answering" || phase === "over") return true;
    if (isAborted || CALLERS_MISTAKES.includes(errnoOf(error) ?? "")) {
      // The caller's own deadline is the only sign of an instance that accepts requests and hangs.
      const isTimeout = (error as Error | undefined)?.name === "TimeoutError";
      this.#attempt.settle(isTimeout ? "failed" : "abandoned", error);
      if (isTimeout) this.#attempt.giveUp();
      return true;
    }
    const outcome = phase === "connecting" ? "unreached" : "failed";
    this.#attempt.settle(outcome, error);
    const isSafe = outcome === "unreached" || this.#request.isRepeatable;
    // The same instance is worth a second try, as it may only have closed an idle connection.
    if (isSafe && this.#handOn(this.#attempt.retry(outcome, { orSame: outcome === "failed" }))) return false;
    this.#attempt.giveUp();
    return true;
  }

  #handOn(next: Attempt | undefined): boolean {
    if (!next) return false;
    this.#phase = "handed on";
    this.#attempt.release();
    // Not from within undici's callback, where it is still clearing up the connection that we may get again.
    queueMicrotask(() => new Exchange(this.#request, next).start());
    return true;
  }
}
