import { isIP } from "node:net";
import type { Gossip } from "../../gossip/gossip.js";
import type { Transport } from "../../gossip/transport.js";
import {
  canonicalIp,
  formatEndpoint,
  type Endpoint,
  isLoopback,
  isUnspecified,
  parseHostPort,
} from "../../runtime/address.js";
import { TsagentError } from "../../runtime/errors.js";
import type { Logger } from "../../runtime/logger.js";
import { isServer } from "./consul-tags.js";
import type { Answer } from "./dialer.js";

export interface Advertised extends Endpoint {
  /** Why this address, for the log. */
  readonly reason: string;
  /** Nobody chose it, so the route to the pool may replace it until we first join. */
  readonly guessed: boolean;
}

/** The address at which other members should reach us, as far as it can be told before we have met any. */
export function initialAddress(
  { advertise, bind }: { advertise?: string; bind?: string },
  port: number,
): Advertised {
  if (advertise !== undefined) {
    const given = parseHostPort(advertise);
    if (!isIP(given.host) || isUnspecified(given.host)) {
      const why = `cannot advertise ${JSON.stringify(advertise)}: give the IP at which other members reach this agent`;
      throw new TsagentError("INVALID_ARGUMENT", why);
    }
    return {
      host: canonicalIp(given.host),
      port: given.port ?? port,
      reason: "it was configured",
      guessed: false,
    };
  }
  if (bind !== undefined && !isUnspecified(bind)) {
    return { host: canonicalIp(bind), port, reason: "it is the bind address", guessed: false };
  }
  const interfaces = Object.values(process.getBuiltinModule("node:os").networkInterfaces()).flat();
  const ips = interfaces.flatMap((entry) => (entry && isRoutable(entry.address) ? [entry.address] : []));
  const host = ips.find((ip) => isIP(ip) === 4) ?? ips[0] ?? "127.0.0.1";
  return { host: canonicalIp(host), port, reason: "it is this machine's first address", guessed: true };
}

/** Chooses our address. Where nobody has said which, it is the one from which we reach the pool. */
export class Advertiser {
  readonly initial: Advertised;
  readonly #log: Logger;
  readonly #transport: Transport;
  #loggedHost: string | undefined;

  constructor(log: Logger, transport: Transport, options: { advertise?: string; bind?: string }) {
    this.#log = log;
    this.#transport = transport;
    this.initial = initialAddress(options, transport.port);
    log.debug({ address: formatEndpoint(this.initial), reason: this.initial.reason }, "advertising");
  }

  /** `mayChange` says whether the pool has yet to hear of our present address. */
  async followRoute(gossip: Gossip, { peer, state }: Answer, mayChange: () => boolean): Promise<void> {
    if (!this.initial.guessed || !mayChange()) return;
    // A peer on loopback may be a local agent of a remote pool, so take the route to one of its servers.
    const server = isLoopback(peer.host) ? state.records.find(({ node }) => isServer(node))?.node : undefined;
    const destination = server ?? peer;
    const source = await this.#transport.sourceFor(destination);
    if (source === undefined || !mayChange()) return;
    const address = { host: canonicalIp(source), port: this.initial.port };
    gossip.setAddress(address);
    if (address.host === this.#loggedHost) return;
    this.#loggedHost = address.host;
    const reason = `it is the source address of the route to ${destination.host}`;
    this.#log.info({ address: formatEndpoint(address), reason }, "advertising");
  }
}

function isRoutable(ip: string): boolean {
  return !isLoopback(ip) && !/^(fe80:|169\.254\.)/i.test(ip);
}
