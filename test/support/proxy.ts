import { createSocket, type Socket as UdpSocket } from "node:dgram";
import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import type { Endpoint } from "../../src/runtime/address.js";
import { newIp } from "./addresses.js";
import { defer } from "./cleanup.js";
import type { ConsulOptions } from "./consul.js";

/** What a proxy does to the traffic on its way to the target. Set the fields at any time. */
class Faults {
  delayMs = 0;
  /** Take the bytes and pass none on. A TCP connection that has lost bytes stays open and silent for good. */
  swallowing = false;
  /** Unless this is empty, only traffic from these IPs suffers. */
  readonly victims = new Set<string | undefined>();
  swallowedBytes = 0;
  delayedBytes = 0;

  hits(source: string | undefined) {
    return this.victims.size === 0 || this.victims.has(source);
  }
}

export async function startTcpProxy(listen: Endpoint, target: Endpoint) {
  const sockets = new Set<Socket>();
  const proxy = Object.assign(new Faults(), {
    dropConnections: () => sockets.forEach((socket) => socket.destroy()),
  });
  const server = createServer({ allowHalfOpen: true, noDelay: true }, (client) => {
    const source = client.remoteAddress;
    const upstream = connect({ ...target, localAddress: source, allowHalfOpen: true, noDelay: true });
    let hasLostBytes = false;
    let queue = Promise.resolve();
    // Bytes on their way arrive in order, and even after their sender has gone, as on a slow link.
    const deliver = (action: () => void) => {
      const delayMs = proxy.hits(source) ? proxy.delayMs : 0;
      const due = delayMs > 0 && new Promise((resolve) => setTimeout(resolve, delayMs));
      queue = queue.then(() => due).then(action);
    };
    client.on("data", (bytes) => {
      hasLostBytes ||= proxy.swallowing && proxy.hits(source);
      if (hasLostBytes) return void (proxy.swallowedBytes += bytes.length);
      if (proxy.delayMs > 0 && proxy.hits(source)) proxy.delayedBytes += bytes.length;
      deliver(() => upstream.write(bytes));
    });
    for (const event of ["end", "close"]) client.on(event, () => deliver(() => upstream.end()));
    upstream.on("data", (bytes) => hasLostBytes || client.write(bytes));
    upstream.on("end", () => client.end()).on("error", () => client.destroy());
    for (const socket of [client, upstream]) {
      sockets.add(socket);
      socket.on("error", () => {}).on("close", () => sockets.delete(socket));
    }
  });
  await once(server.listen(listen), "listening");
  defer(() => {
    server.close();
    proxy.dropConnections();
  });
  return proxy;
}

/** Maps a UDP port as a container runtime does: the target sees the proxy as the sender. */
export async function startUdpProxy(listen: Endpoint, target: Endpoint) {
  const proxy = new Faults();
  const front = createSocket("udp4");
  const backs = new Map<string, UdpSocket>();
  const timers = new Set<NodeJS.Timeout>();
  front.on("message", (packet, { address, port }) => {
    if (proxy.swallowing && proxy.hits(address)) return void (proxy.swallowedBytes += packet.length);
    const sender = `${address}:${port}`;
    if (!backs.has(sender)) {
      const back = createSocket("udp4").bind(0, listen.host);
      backs.set(
        sender,
        back.on("message", (reply) => front.send(reply, port, address)),
      );
    }
    const delayMs = proxy.hits(address) ? proxy.delayMs : 0;
    if (delayMs > 0) proxy.delayedBytes += packet.length;
    const timer = setTimeout(() => {
      timers.delete(timer);
      backs.get(sender)!.send(packet, target.port, target.host);
    }, delayMs);
    timers.add(timer);
  });
  await once(front.bind(listen.port, listen.host), "listening");
  defer(() => {
    timers.forEach(clearTimeout);
    for (const socket of [front, ...backs.values()]) socket.close();
  });
  return proxy;
}

/** The options for a server that gossips directly but takes RPC through the proxy. */
export async function proxiedRpc() {
  const [ip, hiddenIp] = [newIp(), newIp()];
  const proxy = await startTcpProxy({ host: ip, port: 8300 }, { host: hiddenIp, port: 8300 });
  const config = { bind_addr: hiddenIp, serf_lan: ip, serf_wan: ip, advertise_addr: ip };
  return { proxy, options: { ip, config } satisfies ConsulOptions };
}
