import type { ClientHttp2Session, IncomingHttpHeaders } from "node:http2";
import type { Socket } from "node:net";
import { frameMessage, GrpcFrames } from "../../codec/grpc-frames.js";
import { type Cancel, type Clock, repeat } from "../../runtime/clock.js";
import { messageOf, TsagentError } from "../../runtime/errors.js";
import { Topic } from "../../runtime/topic.js";
import { waitFor } from "../../runtime/wait.js";
import type { HealthEvent, Subscription } from "../caller.js";
import { MAX_REPLY_BYTES } from "../messages.js";
import { serverFailure } from "../server-errors.js";
import { decodeEvent, encodeSubscription } from "./events.js";

/** A dead connection is given up within four of these. Ticks are counted, so a pause of our own is only one. */
export const TICK_MS = 3_000;
const MAX_SILENT_TICKS = 3;
/** Large enough that a snapshot is not held up by round trips. */
const WINDOW_BYTES = 1024 * 1024;

const SUBSCRIBE = {
  ":method": "POST",
  ":path": "/subscribe.StateChangeSubscription/Subscribe",
  "content-type": "application/grpc",
  te: "trailers",
};

/** gRPC's status codes, as they come in a header. */
const Status = { resourceExhausted: "8", aborted: "10", unimplemented: "12" };

/** Subscriptions to one server, over one HTTP/2 connection. It closes itself when it has none for a while. */
export class StreamSession {
  readonly #label: string;
  readonly #socket: Socket;
  readonly #session: ClientHttp2Session;
  readonly #ended = new Topic<TsagentError>();
  readonly #stopTicking: Cancel;
  #subscriptions = 0;
  #silentTicks = 0;
  #hasAnswered = false;
  #isClosed = false;

  /** `label` is the server, as errors name it. */
  constructor(clock: Clock, socket: Socket, label: string) {
    this.#label = label;
    this.#socket = socket;
    this.#session = process
      .getBuiltinModule("node:http2")
      .connect("http://consul", {
        createConnection: () => socket,
        settings: { enablePush: false, initialWindowSize: WINDOW_BYTES },
      })
      .once("remoteSettings", () => {
        this.#hasAnswered = true;
        if (!this.#session.destroyed) this.#session.setLocalWindowSize(WINDOW_BYTES);
      })
      .on("localSettings", () => (this.#silentTicks = 0))
      .on("error", (error) => this.#lose(messageOf(error)))
      .on("goaway", () => this.#lose("the server is going away"))
      .on("close", () => this.#lose("closed by the server"));
    this.#stopTicking = repeat(
      clock,
      () => TICK_MS,
      () => this.#tick(),
    );
  }

  get usable(): boolean {
    return !this.#isClosed && !this.#session.destroyed;
  }

  /** Resolves when the server resets the subscription. `onEvent` may throw, which ends it. */
  subscribe(
    request: Subscription,
    onEvent: (event: HealthEvent) => void,
    signal: AbortSignal,
  ): Promise<void> {
    return waitFor((resolve, reject) => {
      const frames = new GrpcFrames(MAX_REPLY_BYTES);
      const stream = this.#session.request(SUBSCRIBE);
      const read = (chunk: Buffer): void => {
        this.#silentTicks = 0;
        try {
          for (const message of frames.push(chunk)) if (!signal.aborted) onEvent(decodeEvent(message));
        } catch (error) {
          stream.off("data", read);
          reject(error);
        }
      };
      const finish = (headers: IncomingHttpHeaders): void => {
        const status = headers["grpc-status"];
        if (status === Status.aborted) resolve();
        else if (status !== undefined)
          reject(this.#refusal(String(status), String(headers["grpc-message"] ?? "")));
      };
      stream
        .on("response", finish)
        .on("trailers", finish)
        .on("data", read)
        // "close" follows, and the session says why if the fault is its own.
        .on("error", () => {})
        .on("close", () => reject(this.#loss("the stream ended with no status")))
        .end(frameMessage(encodeSubscription(request)));
      this.#subscriptions++;
      const stopListening = this.#ended.on(reject);
      return () => {
        this.#subscriptions--;
        stopListening();
        stream.off("data", read).resume();
        stream.close(process.getBuiltinModule("node:http2").constants.NGHTTP2_CANCEL);
      };
    }, signal);
  }

  close(reason = new TsagentError("CLOSED", "the agent has stopped")): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#stopTicking();
    this.#ended.emit(reason);
    this.#session.destroy();
    this.#socket.destroy();
  }

  #tick(): void {
    if (this.#subscriptions === 0) return this.close();
    if (++this.#silentTicks > MAX_SILENT_TICKS) return this.close(this.#error("TIMEOUT", "no answer"));
    // Servers drop a client that pings more often than every 15 s, but acknowledge empty settings at any rate.
    if (this.#silentTicks === 2 && this.usable) this.#session.settings({});
  }

  #lose(reason: string): void {
    this.close(this.#loss(reason));
  }

  /** A server that has streaming turned off may close the connection without a word. */
  #loss(reason: string): TsagentError {
    return this.#error(this.#hasAnswered ? "CONNECTION_FAILED" : "UNSUPPORTED", reason);
  }

  #refusal(status: string, encodedMessage: string): TsagentError {
    const text = process.getBuiltinModule("node:querystring").unescape(encodedMessage);
    if (status === Status.unimplemented) return this.#error("UNSUPPORTED", text);
    if (status === Status.resourceExhausted) return new TsagentError("RATE_LIMITED", text);
    return serverFailure(text || `gRPC status ${status}`).error;
  }

  #error(code: TsagentError["code"], reason: string): TsagentError {
    return new TsagentError(code, `streaming from ${this.#label}: ${reason}`);
  }
}
