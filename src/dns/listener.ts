import type { RemoteInfo, Socket as UdpSocket } from "node:dgram";
import { once } from "node:events";
import type { Socket } from "node:net";
import { type Endpoint, formatEndpoint, isUnspecified, withoutMapping } from "../runtime/address.js";
import type { Context } from "../runtime/context.js";
import { errnoOf, messageOf, TsagentError } from "../runtime/errors.js";
import { bindPortPair } from "../runtime/port-pair.js";
import { phrase, setting, SettingError } from "../runtime/setting-error.js";
import { AddressSockets, portSharing } from "./address-sockets.js";
import type { Responder } from "./responder.js";
import { frame, unframe } from "./wire/stream.js";

export const MAX_CONNECTIONS = 256;
/** How long a TCP client may take to read its reply and send a whole query. */
export const IDLE_MS = 8_000;

export interface Listener {
  readonly address: Endpoint;
  close(): Promise<void>;
}

/** Serves DNS on one address, over UDP and TCP. */
export async function listen(context: Context, endpoint: Endpoint, responder: Responder): Promise<Listener> {
  // Half open, because a client may close its side as soon as it has asked.
  const tcpOptions = { allowHalfOpen: true, noDelay: true };
  const isWildcard = isUnspecified(endpoint.host);
  const udpOptions = isWildcard ? portSharing() : undefined;
  const pair = await bindPortPair(endpoint.host, endpoint.port, tcpOptions, udpOptions).catch(
    (error: unknown) => {
      throw bindFailure(endpoint, error);
    },
  );
  const { tcp } = pair;
  const udp = pair.udp.socket;
  const connections = new Set<Socket>();
  let closed = false;
  const noteError = (): void => context.counters.add("dns_socket_errors");

  const answer = async (socket: UdpSocket, packet: Buffer, { address, port }: RemoteInfo): Promise<void> => {
    const others = socket === udp ? perAddress?.addedFor(address) : undefined;
    const reply = await responder.respond(packet, "udp", address);
    const added = others ? await others : [];
    if (!reply || closed) return;
    for (const other of added) other.send(reply, port, withoutMapping(address));
    socket.send(reply, port, address);
  };
  const serveUdp = (socket: UdpSocket): void => {
    socket.on("error", noteError);
    socket.on("message", (packet, client) => void answer(socket, packet, client).catch(noteError));
  };
  const perAddress = isWildcard ? new AddressSockets(context, udp.address(), serveUdp) : undefined;
  serveUdp(udp);
  tcp.maxConnections = MAX_CONNECTIONS;
  tcp.on("error", noteError).on("connection", (socket) => {
    connections.add(socket);
    socket.on("close", () => connections.delete(socket));
    // This fails only when the client hangs up or times out, which is not worth counting.
    serveConnection(context, socket, responder).catch(() => {});
  });
  const { port } = udp.address();
  const isUdpReplaced = await perAddress?.start(udp);

  return {
    address: { host: endpoint.host, port },
    async close() {
      if (closed) return;
      closed = true;
      for (const socket of connections) socket.destroy();
      await Promise.all([
        isUdpReplaced || once(udp.close(), "close"),
        once(tcp.close(), "close"),
        perAddress?.close(),
      ]);
    },
  };
}

/** Reads the next query only once a reply is written, so that replies cannot pile up for a client that does not read. */
async function serveConnection({ clock }: Context, socket: Socket, responder: Responder): Promise<void> {
  const armTimer = (): (() => void) => clock.after(IDLE_MS, () => socket.destroy());
  let cancelTimer = armTimer();
  try {
    for await (const packet of unframe(socket)) {
      cancelTimer();
      const reply = await responder.respond(packet, "tcp", socket.remoteAddress);
      if (!reply) break;
      cancelTimer = armTimer();
      await new Promise((resolve) => socket.write(frame(reply), resolve));
    }
  } finally {
    cancelTimer();
  }
}

function bindFailure(endpoint: Endpoint, cause: unknown): TsagentError {
  const problem = `DNS cannot listen on ${formatEndpoint(endpoint)}`;
  if (errnoOf(cause) !== "EADDRINUSE")
    return new TsagentError("BIND_FAILED", `${problem}: ${messageOf(cause)}`, { cause });
  const advice = phrase`choose another port with ${setting("ports.dns")}`;
  return new SettingError("ADDRESS_IN_USE", phrase`${problem}, which is in use: ${advice}`, { cause });
}
