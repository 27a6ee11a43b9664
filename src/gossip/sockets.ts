import { DgramAsPromised, type SocketAsPromised } from "dgram-as-promised";
import { once } from "node:events";
import { type AddressInfo, connect, isIP, type Server, type Socket } from "node:net";
import { type Endpoint, formatEndpoint, isUnspecified, withoutMapping } from "../runtime/address.js";
import type { Cancel } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { errnoOf, messageOf, TsagentError } from "../runtime/errors.js";
import { bindPortPair } from "../runtime/port-pair.js";
import { phrase, setting, SettingError } from "../runtime/setting-error.js";
import { MAX_INBOUND_BYTES, MAX_INBOUND_STREAMS, STREAM_TIMEOUT_MS } from "./limits.js";
import { dialSocket, holdSocket, type LineDialer, type LineRoute } from "./line-sockets.js";
import {
  ConnectionRefusedError,
  type InboundStream,
  type Line,
  type LineEvents,
  type Transport,
  type TransportHandlers,
} from "./transport.js";
import { FrameReader } from "./wire/frame-reader.js";

/** Allows one lost SYN. A join tries again soon, so waiting longer for a silent address gains nothing. */
const CONNECT_TIMEOUT_MS = 2_500;
const RECEIVE_BUFFER_BYTES = 2 * 1024 * 1024;
const MAPPED_IPV4 = "::ffff:";

const ignore = (): void => {};

/** One port, for both UDP and TCP. */
export class Sockets implements Transport {
  readonly port: number;
  readonly #context: Context;
  readonly #udp: SocketAsPromised;
  readonly #server: Server;
  readonly #host: string;
  readonly #connections = new Set<Socket>();
  /** In the order of arrival. */
  readonly #inbound = new Set<Socket>();
  readonly #lineDialer: LineDialer;
  readonly #lines = new Set<Line>();
  #inboundBytes = 0;
  #handlers: TransportHandlers | undefined;
  #closing: Promise<void> | undefined;

  /** Without `host`, listens on every interface, IPv6 included where the machine has it. */
  static async bind(
    context: Context,
    host: string | undefined,
    port: number,
    lineDialer: LineDialer = dialSocket,
  ): Promise<Sockets> {
    const { tcp, udp } = await bindPortPair(host, port, { noDelay: true }).catch((error: unknown) => {
      throw bindError(error, host, port);
    });
    return new Sockets(context, tcp, udp, lineDialer);
  }

  private constructor(context: Context, server: Server, udp: SocketAsPromised, lineDialer: LineDialer) {
    this.#context = context;
    this.#server = server;
    this.#udp = udp;
    this.#lineDialer = lineDialer;
    ({ address: this.#host, port: this.port } = server.address() as AddressInfo);
    try {
      udp.setRecvBufferSize(RECEIVE_BUFFER_BYTES);
    } catch {
      // Some systems refuse a size above their limit. The default works, with more loss in a burst.
    }
    server.on("connection", (socket) => this.#serve(socket));
    server.on("error", (error) => this.#count("gossip_socket_errors", error));
    udp.socket.on("error", (error) => this.#count("gossip_socket_errors", error));
    // Not the library's iterator, which drops what arrives while its consumer is busy.
    udp.socket.on("message", (bytes, { address, port }) => {
      this.#handlers?.packet(bytes, { host: withoutMapping(address), port });
    });
  }

  listen(handlers: TransportHandlers): void {
    this.#handlers = handlers;
  }

  send({ host, port }: Endpoint, packet: Buffer): void {
    if (this.#closing) return;
    const address = this.#host.includes(":") && !host.includes(":") ? MAPPED_IPV4 + host : host;
    this.#udp.send(packet, port, address).catch((error) => this.#count("gossip_send_errors", error));
  }

  request(
    to: Endpoint,
    frame: Buffer,
    timeoutMs: number,
    onConnect?: () => void,
  ): Promise<Buffer | undefined> {
    return new Promise((resolve, reject) => {
      if (this.#closing) throw closed();
      const socket = connect({ ...this.#routeTo(to), noDelay: true });
      const fail = (error: Error): void => {
        reject(error);
        socket.destroy();
      };
      const unreachable = (why: string, Failure = TsagentError): void =>
        fail(new Failure("CONNECTION_FAILED", `cannot connect to ${formatEndpoint(to)}: ${why}`));

      const { clock } = this.#context;
      const deadline = clock.now() + timeoutMs;
      let connected = false;
      // Timers run before sockets are read, so after a stall the answer may be there already.
      const giveUp = (ms: number, run: () => void): Cancel => clock.after(ms, () => setImmediate(run));
      let cancelTimer = giveUp(Math.min(timeoutMs, CONNECT_TIMEOUT_MS), () => {
        if (!connected) unreachable("no answer");
      });
      this.#connections.add(socket);
      socket.on("connect", () => {
        connected = true;
        cancelTimer();
        cancelTimer = giveUp(deadline - clock.now(), () =>
          fail(
            new TsagentError("TIMEOUT", `${formatEndpoint(to)} accepted the connection but did not answer`),
          ),
        );
        socket.write(frame);
        onConnect?.();
      });
      socket.on("error", (error) => {
        const errno = errnoOf(error);
        if (connected) return;
        if (errno === "ECONNREFUSED") unreachable("connection refused", ConnectionRefusedError);
        else unreachable(errno ?? error.message);
      });
      socket.on("close", () => {
        cancelTimer();
        this.#connections.delete(socket);
        if (this.#closing) reject(closed());
        else resolve(undefined);
      });
      readFrame(socket, fail, (reply) => {
        resolve(reply);
        socket.destroy();
      });
    });
  }

  dialLine(to: Endpoint, events: LineEvents): Line {
    const line = this.#lineDialer(this.#routeTo(to), {
      connected: events.connected,
      closed: () => {
        this.#lines.delete(line);
        events.closed();
      },
    });
    this.#lines.add(line);
    if (this.#closing) line.release();
    return line;
  }

  async sourceFor({ host, port }: Endpoint): Promise<string | undefined> {
    const { socket } = DgramAsPromised.createSocket(host.includes(":") ? "udp6" : "udp4");
    try {
      socket.connect(port, host);
      await once(socket, "connect");
      return socket.address().address;
    } catch {
      return undefined;
    } finally {
      socket.close();
    }
  }

  close(): Promise<void> {
    this.#handlers = undefined;
    for (const line of this.#lines) line.release();
    for (const socket of this.#connections) socket.destroy();
    this.#closing ??= Promise.all([
      new Promise((resolve) => this.#server.close(resolve)),
      this.#udp.close(),
    ]).then(ignore, ignore);
    return this.#closing;
  }

  #routeTo({ host, port }: Endpoint): LineRoute {
    const fromBound = !isUnspecified(this.#host) && isIP(this.#host) === isIP(host);
    return { host, port, localAddress: fromBound ? this.#host : undefined };
  }

  #serve(socket: Socket): void {
    const refuse = (victim: Socket, why: unknown): void => {
      this.#count("gossip_streams_refused", why);
      this.#inbound.delete(victim);
      victim.destroy();
    };
    // The oldest makes way, so that idle connections cannot shut out the pings that keep us alive.
    const [oldest] = this.#inbound;
    if (oldest && this.#inbound.size >= MAX_INBOUND_STREAMS) refuse(oldest, "too many connections");
    this.#inbound.add(socket);
    this.#connections.add(socket);

    const cancelTimer = this.#context.clock.after(STREAM_TIMEOUT_MS, () => refuse(socket, "too slow"));
    let heldBytes = 0;
    let working = false;
    const release = (): void => {
      if (working || !socket.destroyed) return;
      this.#inboundBytes -= heldBytes;
      heldBytes = 0;
    };
    socket.on("error", ignore);
    socket.on("close", () => {
      cancelTimer();
      release();
      this.#inbound.delete(socket);
      this.#connections.delete(socket);
    });
    socket.on("data", (chunk) => {
      heldBytes += chunk.length;
      this.#inboundBytes += chunk.length;
      if (this.#inboundBytes > MAX_INBOUND_BYTES) refuse(socket, "too many bytes are waiting");
    });
    let isLifeline = false;
    const stream: InboundStream = {
      remotePort: socket.remotePort,
      hold: (ended) => {
        isLifeline = true;
        cancelTimer();
        this.#inbound.delete(socket);
        this.#inboundBytes -= heldBytes;
        heldBytes = 0;
        return holdSocket(socket, ended);
      },
    };
    const answer = async (frame: Buffer): Promise<void> => {
      working = true;
      const reply = await this.#handlers?.stream(frame, stream);
      working = false;
      if (reply) socket.end(reply);
      else if (!isLifeline) socket.destroy();
      release();
    };
    readFrame(
      socket,
      (error) => refuse(socket, error),
      (frame) => void answer(frame),
    );
  }

  #count(counter: string, why: unknown): void {
    this.#context.counters.add(counter);
    this.#context.log.debug({ counter, error: messageOf(why) }, "gossip socket fault");
  }
}

function readFrame(socket: Socket, onError: (error: Error) => void, onFrame: (frame: Buffer) => void): void {
  const reader = new FrameReader();
  const onData = (chunk: Buffer): void => {
    try {
      const frame = socket.destroyed ? undefined : reader.push(chunk);
      if (!frame) return;
      socket.off("data", onData);
      onFrame(frame);
    } catch (error) {
      onError(error as Error);
    }
  };
  socket.on("data", onData);
}

function closed(): TsagentError {
  return new TsagentError("CLOSED", "gossip has stopped");
}

function bindError(cause: unknown, host: string | undefined, port: number): TsagentError {
  const where = host === undefined ? `port ${port}` : `port ${port} on ${host}`;
  const errno = errnoOf(cause);
  if (errno === "EADDRINUSE") {
    const advice = phrase`choose another with ${setting("ports.serf_lan")}, or 0 for any free one`;
    return new SettingError("ADDRESS_IN_USE", phrase`gossip ${where} is already in use: ${advice}`, {
      cause,
    });
  }
  const why =
    errno === "EADDRNOTAVAIL"
      ? phrase`this machine has no such address; check ${setting("bind_addr")}`
      : messageOf(cause);
  return new SettingError("BIND_FAILED", phrase`cannot listen for gossip at ${where}: ${why}`, { cause });
}
