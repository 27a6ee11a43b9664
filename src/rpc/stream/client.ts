import { formatEndpoint } from "../../runtime/address.js";
import type { Context } from "../../runtime/context.js";
import { TsagentError } from "../../runtime/errors.js";
import { abortError, waitFor } from "../../runtime/wait.js";
import type { HealthEvent, Server, Subscription } from "../caller.js";
import { Protocol } from "../link.js";
import { openRawSocket, type RawSocketOptions } from "../raw-socket.js";
import { StreamSession } from "./session.js";

const CONNECT_TIMEOUT_MS = 5_000;

/** Subscribes over gRPC on the servers' RPC port. All subscriptions to one server share a connection. */
export class StreamClient {
  readonly #context: Context;
  readonly #options: RawSocketOptions;
  readonly #sessions = new Map<string, StreamSession>();
  readonly #connecting = new Map<string, { session: Promise<StreamSession>; aborter: AbortController }>();
  #isClosed = false;

  constructor(context: Context, options: RawSocketOptions) {
    this.#context = context;
    this.#options = options;
  }

  async subscribe(
    server: Server,
    request: Subscription,
    onEvent: (event: HealthEvent) => void,
    signal: AbortSignal,
  ): Promise<void> {
    if (this.#isClosed) throw new TsagentError("CLOSED", "the agent has stopped");
    // Checked before connecting, because nothing would listen for that connection's failure.
    if (signal.aborted) throw abortError(signal);
    for (const [label, session] of this.#sessions) if (!session.usable) this.#sessions.delete(label);
    const label = `${server.name} (${formatEndpoint(server)})`;
    const session = this.#sessions.get(label) ?? (await this.#connect(server, label, signal));
    if (!session.usable)
      throw new TsagentError("CONNECTION_FAILED", `streaming from ${label}: closed at once`);
    this.#context.counters.add("stream_subscriptions");
    return session.subscribe(request, onEvent, signal);
  }

  close(): void {
    this.#isClosed = true;
    for (const { aborter } of this.#connecting.values()) aborter.abort();
    for (const session of this.#sessions.values()) session.close();
  }

  #connect(server: Server, label: string, signal: AbortSignal): Promise<StreamSession> {
    let connecting = this.#connecting.get(label);
    if (!connecting) {
      const aborter = new AbortController();
      connecting = { session: this.#open(server, label, aborter), aborter };
      this.#connecting.set(label, connecting);
    }
    const { session } = connecting;
    return waitFor((resolve, reject) => {
      session.then(resolve, reject);
      return () => {};
    }, signal);
  }

  async #open(server: Server, label: string, aborter: AbortController): Promise<StreamSession> {
    const { clock } = this.#context;
    const timedOut = new TsagentError("TIMEOUT", `streaming from ${label}: cannot connect`);
    const cancelTimer = clock.after(CONNECT_TIMEOUT_MS, () => aborter.abort(timedOut));
    try {
      const socket = await openRawSocket(server, Protocol.grpc, this.#options, aborter.signal);
      const session = new StreamSession(clock, socket, label);
      if (this.#isClosed) session.close();
      this.#sessions.set(label, session);
      return session;
    } finally {
      cancelTimer();
      this.#connecting.delete(label);
    }
  }
}
