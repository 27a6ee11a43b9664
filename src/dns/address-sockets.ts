// A client drops a reply that does not come from the address it asked. A socket on 0.0.0.0 cannot tell which that
// was, because Node lacks IP_PKTINFO. So, as BIND does, we bind each of the machine's addresses too.
import { createSocket, type Socket, type SocketOptions } from "node:dgram";
import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { networkInterfaces } from "node:os";
import { withoutMapping } from "../runtime/address.js";
import { type Cancel, repeat } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";

/** Some addresses reach us though no interface lists them, such as 127.0.0.2. They must not cost a scan each. */
const RESCAN_MS = 100;
/** How often we look for new addresses where no wildcard socket can tell us of them. */
export const POLL_MS = 1_000;

/**
 * The options that let our sockets share a port, and no other user's. Undefined on Linux before Node 22.12, which
 * has only SO_REUSEADDR: with that, any local user could bind the port and answer in our place.
 */
export function portSharing(): (Partial<SocketOptions> & { reusePort?: boolean }) | undefined {
  if (process.platform !== "linux") return { reuseAddr: true };
  const [major = 0, minor = 0] = process.versions.node.split(".").map(Number);
  return major > 23 || (major === 22 && minor >= 12) ? { reusePort: true } : undefined;
}

/** One UDP socket for each local address, beside a wildcard socket that hears the addresses that came later. */
export class AddressSockets {
  readonly #context: Context;
  readonly #wildcard: AddressInfo;
  readonly #serve: (socket: Socket) => void;
  readonly #byAddress = new Map<string, Socket>();
  #lastScan: Promise<Socket[]> = Promise.resolve([]);
  #scannedAt = -Infinity;
  #stopPolling: Cancel | undefined;
  #closed = false;

  /** `serve` is given each socket before it is bound. */
  constructor(context: Context, wildcard: AddressInfo, serve: (socket: Socket) => void) {
    this.#context = context;
    this.#wildcard = wildcard;
    this.#serve = serve;
  }

  /** Binds the addresses. Resolves to whether `wildcard` was closed, because they cannot share its port. */
  async start(wildcard: Socket): Promise<boolean> {
    const replacesWildcard = !portSharing() && localAddresses().length > 0;
    if (replacesWildcard) {
      await once(wildcard.close(), "close");
      this.#stopPolling = repeat(
        this.#context.clock,
        () => POLL_MS,
        () => void this.#scan(),
      );
    }
    await this.#scan();
    return replacesWildcard;
  }

  /**
   * For a query that the wildcard socket heard, and that was therefore sent to an address with no socket. The reply
   * should go from each of the new sockets that this gives, and the client keeps the right one.
   */
  async addedFor(clientIp: string): Promise<Socket[]> {
    const now = this.#context.clock.now();
    if (now - this.#scannedAt >= RESCAN_MS) {
      this.#scannedAt = now;
      this.#lastScan = this.#scan();
    }
    const added = await this.#lastScan;
    const usable = [...this.#byAddress].filter(([address]) => isIpv6(address) === isIpv6(clientIp));
    return usable.map(([, socket]) => socket).filter((socket) => added.includes(socket));
  }

  /** Follows the machine's addresses, and resolves to the sockets that it added. */
  async #scan(): Promise<Socket[]> {
    if (this.#closed) return [];
    const { family, port } = this.#wildcard;
    const addresses = localAddresses().filter((address) => family === "IPv6" || !isIpv6(address));
    for (const address of this.#byAddress.keys()) {
      if (!addresses.includes(address)) this.#drop(address);
    }
    const missing = [...new Set(addresses)].filter((address) => !this.#byAddress.has(address));
    const added = await Promise.all(missing.map((address) => this.#bind(address, port)));
    return added.filter((socket) => socket !== undefined);
  }

  async close(): Promise<void> {
    this.#closed = true;
    this.#stopPolling?.();
    const closing = [...this.#byAddress.values()].map((socket) => once(socket.close(), "close"));
    this.#byAddress.clear();
    await Promise.all(closing);
  }

  async #bind(address: string, port: number): Promise<Socket | undefined> {
    const socket = createSocket({ type: isIpv6(address) ? "udp6" : "udp4", ...portSharing() });
    this.#byAddress.set(address, socket);
    this.#serve(socket);
    try {
      await once(socket.bind({ address, port, exclusive: true }), "listening");
      return socket;
    } catch {
      // A new IPv6 address cannot be bound until it has proved unique. The next scan tries again.
      this.#drop(address);
      return undefined;
    }
  }

  #drop(address: string): void {
    this.#byAddress.get(address)?.close();
    this.#byAddress.delete(address);
  }
}

function isIpv6(ip: string): boolean {
  return withoutMapping(ip).includes(":");
}

function localAddresses(): string[] {
  try {
    return Object.entries(networkInterfaces()).flatMap(([name, entries = []]) =>
      entries.map(({ address, scopeid }) => (scopeid ? `${address}%${name}` : address)),
    );
  } catch {
    return []; // Some sandboxes forbid the question. The wildcard socket still answers.
  }
}
