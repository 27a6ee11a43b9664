import { connect, type Socket } from "node:net";
import { waitFor } from "../runtime/wait.js";
import type { Server } from "./caller.js";
import { describeLoss, Protocol } from "./link.js";
import type { TlsCredentials } from "./tls/credentials.js";

export interface RawSocketOptions {
  tls?: TlsCredentials;
  /** The IP that connections come from. */
  localAddress?: string;
}

const tcpUnder = new WeakMap<Socket, Socket>();

/** A connection to a server's RPC port that speaks something other than yamux, with the same TLS as calls have. */
export async function openRawSocket(
  server: Server,
  protocol: number,
  { tls, localAddress }: RawSocketOptions,
  signal: AbortSignal,
): Promise<Socket> {
  const securer = tls?.securerFor(server);
  const tcp = connect({ host: server.host, port: server.port, localAddress, noDelay: true });
  let socket = tcp;
  try {
    return await waitFor<Socket>((resolve, reject) => {
      const fail = (error: unknown): void =>
        reject(securer && socket !== tcp ? securer.explain(error, false) : describeLoss(error, false));
      const announce = (): void =>
        void socket.write(Buffer.of(protocol), (error) => error || resolve(socket));
      const secure = (error?: Error | null): void => {
        if (error || tcp.destroyed) return;
        socket = securer!.wrap(tcp).on("error", fail).once("close", fail).once("secureConnect", announce);
        tcpUnder.set(socket, tcp);
      };
      tcp
        .on("error", fail)
        .once("connect", () => (securer ? tcp.write(Buffer.of(Protocol.tls), secure) : announce()));
      return () => {};
    }, signal);
  } catch (error) {
    // Only the outer one: Node 20 can crash if the socket under a TLS handshake is destroyed first.
    socket.destroy();
    throw error;
  }
}

/**
 * Sends the last bytes and closes our half, without TLS's closing alert. A server that has no need to read on would
 * leave the alert unread. Its own close would then be a reset, which drops the end of its answer.
 */
export function endWithoutAlert(socket: Socket, last: Uint8Array): void {
  socket.allowHalfOpen = true;
  socket.once("end", () => socket.destroy());
  socket.write(last, (error) => error || (tcpUnder.get(socket) ?? socket).end());
}
