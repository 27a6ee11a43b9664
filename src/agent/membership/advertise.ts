import { isIP } from "node:net";
import {
  canonicalIp,
  type Endpoint,
  isLoopback,
  isUnspecified,
  parseHostPort,
} from "../../runtime/address.js";
import { TsagentError } from "../../runtime/errors.js";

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

function isRoutable(ip: string): boolean {
  return !isLoopback(ip) && !/^(fe80:|169\.254\.)/i.test(ip);
}
