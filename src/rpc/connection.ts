import type { ByteFields } from "../codec/msgpack.js";
import type { Cancel } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { type ErrorCode, messageOf, TsagentError } from "../runtime/errors.js";
import { abortError } from "../runtime/wait.js";
import { Failure, type Fate } from "./failure.js";
import type { Link, LinkEvents } from "./link.js";
import { MAX_REPLY_BYTES, ReplyReader, ReplyTooLarge } from "./messages.js";
import { serverFailure } from "./server-errors.js";
import { TICK_MS, Watchdog } from "./watchdog.js";
import { Session, type Stream, type StreamListener } from "./yamux/session.js";

/** Reusing a stream halves the cost of a small call. Each spare one holds a goroutine on the server. */
const MAX_SPARE_STREAMS = 32;
/** Consul 2.0.4 closes a stream that has idled for 5 s, and logs an error. */
const SPARE_LIFE_MS = 2_000;
/** The unfinished replies of all calls together. */
const MAX_BUFFERED_BYTES = 4 * MAX_REPLY_BYTES;
/** As long as the server waits for us. */
export const MOST_PATIENCE_TICKS = 10;

/** One attempt at a call. */
export interface Request {
  readonly method: string;
  readonly bytes: Buffer;
  readonly byteFields: ByteFields | undefined;
  /** Whether someone sends it again if its fate is unknown. */
  readonly repeatable: boolean;
  readonly blocking: boolean;
  readonly timeoutMs: number;
  readonly signal: AbortSignal | undefined;
}

interface Call {
  readonly request: Request;
  readonly reader: ReplyReader;
  readonly stream: Stream;
  resolve(value: unknown): void;
  reject(failure: Failure): void;
  readonly cancelTimer: Cancel;
  abort(): void;
}

export interface ConnectionOptions {
  /** The server, as errors name it. */
  readonly label: string;
  /** The silent ticks after which the connection counts as dead. */
  readonly patienceTicks: number;
  open(events: LinkEvents): Link;
  /** `error` is undefined if we closed it. */
  closed(error?: TsagentError): void;
}

/** Calls to one server over one yamux session. Calls may be made while it still connects. */
export class Connection {
  readonly #context: Context;
  readonly #options: ConnectionOptions;
  readonly #link: Link;
  readonly #session: Session;
  readonly #watchdog: Watchdog;
  /** Not a Set, whose outgrown tables keep finished calls, and their replies, alive until V8's next full collection. */
  readonly #calls: Call[] = [];
  readonly #spares: Stream[] = [];
  #cancelDropSpares: Cancel | undefined;
  #bufferedBytes = 0;
  #state: "open" | "retiring" | "closed" = "open";

  constructor(context: Context, options: ConnectionOptions) {
    this.#context = context;
    this.#options = options;
    this.#session = new Session({
      write: (frame) => this.#link.write(frame),
      exhausted: () => this.retire(),
    });
    this.#link = options.open({
      opened: () => this.#session.ping(),
      data: (chunk) => this.#receive(chunk),
      lost: (error) => this.#break(error.code, error.message),
    });
    this.#watchdog = new Watchdog(context.clock, {
      busy: () => this.#anyCall((request) => !request.blocking),
      patience: () => this.#patience(),
      ping: () => void (this.#session.established && this.#session.ping()),
      giveUp: () => this.#break("CONNECTION_FAILED", `no answer for ${(this.#patience() * TICK_MS) / 1000}s`),
    });
    this.#watchdog.wake();
    context.counters.add("rpc_connections_opened");
  }

  /** Whether new calls may use it. */
  get usable(): boolean {
    return this.#state === "open";
  }

  get streams(): number {
    return this.#session.streams;
  }

  /** Calls that we have given up and that the server still works on. */
  get abandoned(): number {
    return this.#session.lingering;
  }

  /** Rejects with a Failure. The request's signal must not have fired yet. */
  call(request: Request): Promise<unknown> {
    this.#watchdog.wake();
    return new Promise((resolve, reject) => {
      const { method, timeoutMs, signal } = request;
      const call: Call = {
        request,
        resolve,
        reject,
        reader: new ReplyReader(request.byteFields),
        stream: this.#send(request, {
          data: (bytes) => this.#read(call, bytes),
          ended: (accepted) => {
            const error = this.#error("CONNECTION_FAILED", `${method} was closed without a reply`);
            this.#fail(call, new Failure(accepted ? "unknown" : "declined", error));
          },
        }),
        cancelTimer: this.#context.clock.after(timeoutMs, () => {
          const error = this.#error("TIMEOUT", `no reply to ${method} within ${Math.round(timeoutMs)}ms`);
          this.#fail(call, new Failure(this.#fateIfCut(call), error));
        }),
        abort: () => this.#fail(call, new Failure("final", abortError(signal!))),
      };
      this.#calls.push(call);
      signal?.addEventListener("abort", call.abort);
    });
  }

  /** Takes no more calls, and closes when the last has ended. */
  retire(): void {
    if (this.#state === "closed") return;
    this.#state = "retiring";
    if (this.#calls.length === 0) this.close();
  }

  close(): void {
    if (this.#state === "closed") return;
    this.#link.close();
    this.#shutDown();
    for (const call of [...this.#calls]) {
      this.#fail(call, new Failure("final", new TsagentError("CLOSED", "the agent has stopped")));
    }
  }

  #send({ bytes, repeatable }: Request, listener: StreamListener): Stream {
    // The server may be closing a spare at this moment, which would leave the call's fate unknown.
    const spare = repeatable ? this.#spares.pop() : undefined;
    if (!spare) return this.#session.open(bytes, listener);
    spare.listener = listener;
    this.#session.send(spare, bytes);
    return spare;
  }

  #receive(chunk: Buffer): void {
    this.#watchdog.heard();
    try {
      this.#session.receive(chunk);
    } catch (error) {
      this.#context.counters.add("rpc_malformed");
      this.#break("MALFORMED", messageOf(error));
    }
  }

  #read(call: Call, bytes: Buffer): void {
    const { reader } = call;
    const sizeBefore = reader.size;
    let reply;
    try {
      if (this.#bufferedBytes + bytes.length > MAX_BUFFERED_BYTES) {
        throw new TsagentError("LIMIT_EXCEEDED", `unfinished replies hold over ${MAX_BUFFERED_BYTES} bytes`);
      }
      reply = reader.push(bytes);
    } catch (error) {
      if (error instanceof ReplyTooLarge) return this.#fail(call, new Failure("final", error));
      const tooLarge = error instanceof TsagentError && error.code === "LIMIT_EXCEEDED";
      if (!tooLarge) this.#context.counters.add("rpc_malformed");
      const described = this.#error(tooLarge ? "LIMIT_EXCEEDED" : "MALFORMED", messageOf(error));
      return this.#fail(call, new Failure(tooLarge ? "final" : "unknown", described));
    } finally {
      this.#bufferedBytes += reader.size - sizeBefore;
    }
    if (!reply) return;
    // After some errors the server closes the stream, so none of them leaves a spare.
    if (reply.error) return this.#fail(call, serverFailure(reply.error));
    this.#keepOrClose(call.stream);
    this.#forget(call);
    call.resolve(reply.value);
  }

  #keepOrClose(stream: Stream): void {
    const spares = this.#spares;
    if (spares.length >= MAX_SPARE_STREAMS || stream.unsent) return this.#session.close(stream);
    const discard = (): void => {
      spares.splice(spares.indexOf(stream), 1);
      this.#session.close(stream);
    };
    stream.listener = { data: discard, ended: discard };
    spares.push(stream);
    this.#cancelDropSpares ??= this.#context.clock.after(SPARE_LIFE_MS, () => this.#dropSpares());
  }

  #dropSpares(): void {
    this.#cancelDropSpares = undefined;
    for (const stream of this.#spares.splice(0)) this.#session.close(stream);
  }

  #fail(call: Call, failure: Failure): void {
    this.#session.close(call.stream);
    this.#forget(call);
    call.reject(failure);
  }

  #forget(call: Call): void {
    const at = this.#calls.lastIndexOf(call);
    if (at < 0) return;
    this.#calls.splice(at, 1);
    this.#bufferedBytes -= call.reader.size;
    call.cancelTimer();
    call.request.signal?.removeEventListener("abort", call.abort);
    if (this.#state === "retiring") this.retire();
  }

  #break(code: ErrorCode, reason: string): void {
    if (this.#state === "closed") return;
    const error = this.#error(code, reason);
    this.#link.reset();
    this.#shutDown(error);
    for (const call of [...this.#calls]) this.#fail(call, new Failure(this.#fateIfCut(call), error));
  }

  #shutDown(error?: TsagentError): void {
    this.#state = "closed";
    this.#watchdog.stop();
    this.#cancelDropSpares?.();
    this.#options.closed(error);
  }

  #fateIfCut({ stream }: Call): Fate {
    if (!this.#session.established) return "unreachable";
    return stream.id === 0 ? "declined" : "unknown";
  }

  /** The silent ticks to bear. More while a call cannot be repeated, since giving up on a paused server fails it. */
  #patience(): number {
    const risky = this.#session.established && this.#anyCall((request) => !request.repeatable);
    return risky ? MOST_PATIENCE_TICKS : this.#options.patienceTicks;
  }

  #anyCall(matches: (request: Request) => boolean): boolean {
    return this.#calls.some(({ request }) => matches(request));
  }

  #error(code: ErrorCode, reason: string): TsagentError {
    return new TsagentError(code, `RPC to ${this.#options.label}: ${reason}`);
  }
}
