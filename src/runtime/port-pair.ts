import type { SocketOptions } from "node:dgram";
import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type ServerOpts } from "node:net";
import { DgramAsPromised, type SocketAsPromised } from "dgram-as-promised";
import { errnoOf } from "./errors.js";

const FREE_PORT_TRIES = 10;

/**
 * Binds one port for both TCP and UDP; 0 finds one that is free for both. Without `host`, on every interface.
 * The sockets are exclusive, so that a node:cluster worker shares them with no other. Rejects with Node's error.
 */
export async function bindPortPair(
  host: string | undefined,
  port: number,
  tcpOptions: ServerOpts,
  udpOptions?: Partial<SocketOptions>,
): Promise<{ tcp: Server; udp: SocketAsPromised }> {
  for (let tries = 1; ; tries++) {
    const tcp = createServer(tcpOptions);
    let udp: SocketAsPromised | undefined;
    try {
      await once(tcp.listen({ host, port, exclusive: true }), "listening");
      const bound = tcp.address() as AddressInfo;
      udp = createUdpSocket(bound.address, udpOptions);
      await udp.bind({ address: bound.address, port: bound.port, exclusive: true });
      return { tcp, udp };
    } catch (error) {
      tcp.close();
      udp?.socket.close();
      if (port !== 0 || errnoOf(error) !== "EADDRINUSE" || tries === FREE_PORT_TRIES) throw error;
    }
  }
}

function createUdpSocket(host: string, options?: Partial<SocketOptions>): SocketAsPromised {
  const family = host.includes(":") ? 6 : 4;
  // We only ever give IPs. Answering in place spares each datagram a trip through node:dns and the tick queue.
  const lookup = (
    ip: string,
    _options: unknown,
    done: (error: null, ip: string, family: number) => void,
  ): void => done(null, ip, family);
  return DgramAsPromised.createSocket({ ...options, type: `udp${family}`, lookup });
}
