import { createSocket, type Socket as UdpSocket } from "node:dgram";
import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { type Endpoint, formatEndpoint } from "../runtime/address.js";
import type { Context } from "../runtime/context.js";
import { errnoOf, messageOf, TsagentError } from "../runtime/errors.js";
import type { Responder } from "./responder.js";
import { frame, unframe } from "./wire/stream.js";

export const MAX_CONNECTIONS = 256;
/** How long a TCP client may take to read its reply and send a whole query. */
export const IDLE_MS = 8_000;
const FREE_PORT_ATTEMPTS = 10;

export interface Listener {
  readonly address: Endpoint;
  close(): Promise<void>;
}

/** Serves DNS on one address, over UDP and TCP. */
export async function listen(context: Context, endpoint: Endpoint, responder: Responder): Promise<Listener> {
  const { udp, tcp } = await bindBoth(endpoint);
  const connections = new Set<Socket>();
  let closed = false;
  const noteError = (): void => context.counters.add("dns_socket_errors");

  udp.on("error", noteError).on("message", (packet, { address, port }) => {
    responder
      .respond(packet, "udp", address)
      .then((reply) => reply && !closed && udp.send(reply, port, address))
      .catch(noteError);
  });
  tcp.maxConnections = MAX_CONNECTIONS;
  tcp.on("error", noteError).on("connection", (socket) => {
    connections.add(socket);
    socket.on("close", () => connections.delete(socket));
    // A client that hangs up is no fault of ours.
    serveConnection(context, socket, responder).catch(() => {});
  });

  return {
    address: { host: endpoint.host, port: udp.address().port },
    async close() {
      if (closed) return;
      closed = true;
      for (const socket of connections) socket.destroy();
      await Promise.all([once(udp.close(), "close"), once(tcp.close(), "close")]);
    },
  };
}

/** Answers in turn, so a client that does not read its replies gets no more work done. */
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

async function bindBoth(endpoint: Endpoint): Promise<{ udp: UdpSocket; tcp: Server }> {
  const { host } = endpoint;
  const family = host.includes(":") ? 6 : 4;
  for (let attempt = 1; ; attempt++) {
    // Half open, because a client may close its side as soon as it has asked.
    const tcp = createServer({ allowHalfOpen: true, noDelay: true });
    // We only ever send to the IP that asked, so there is nothing to look up.
    const udp = createSocket({
      type: `udp${family}`,
      lookup: (ip, _options, done) => done(null, ip, family),
    });
    try {
      await once(tcp.listen(endpoint), "listening");
      const listening = once(udp, "listening");
      udp.bind((tcp.address() as AddressInfo).port, host);
      await listening;
      return { udp, tcp };
    } catch (error) {
      tcp.close();
      udp.close();
      const inUse = errnoOf(error) === "EADDRINUSE";
      if (inUse && endpoint.port === 0 && attempt < FREE_PORT_ATTEMPTS) continue;
      const why = inUse ? "the port is in use" : messageOf(error);
      throw new TsagentError(
        inUse ? "ADDRESS_IN_USE" : "BIND_FAILED",
        `DNS cannot listen on ${formatEndpoint(endpoint)}: ${why}. Choose another port with --dns-port, or -1 for no DNS`,
        { cause: error },
      );
    }
  }
}
