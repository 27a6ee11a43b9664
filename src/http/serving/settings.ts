import { validateHeaderName, validateHeaderValue } from "node:http";
import { BlockList, isIP, type Socket } from "node:net";
import { messageOf, TsagentError } from "../../runtime/errors.js";
import type { HttpOptions } from "../options.js";
import type { Api } from "../route.js";

/** Throws INVALID_CONFIG now for what would otherwise fail on every request. */
export function resolveSettings(options: HttpOptions): Pick<Api, "options" | "commonHeaders" | "mayWrite"> {
  try {
    for (const [name, value] of Object.entries(options.responseHeaders ?? {})) {
      validateHeaderName(name);
      validateHeaderValue(name, value);
    }
  } catch (error) {
    throw new TsagentError("INVALID_CONFIG", `http_config.response_headers: ${messageOf(error)}`);
  }
  const translates = options.translateWanAddresses ? { "X-Consul-Translate-Addresses": "true" } : undefined;
  return {
    options,
    commonHeaders: { ...options.responseHeaders, ...translates },
    mayWrite: options.allowWriteFrom?.length ? isWithin(options.allowWriteFrom) : () => true,
  };
}

function isWithin(cidrs: string[]): (socket: Socket) => boolean {
  const familyOf = (ip: string): "ipv4" | "ipv6" => (isIP(ip) === 6 ? "ipv6" : "ipv4");
  const networks = new BlockList();
  for (const cidr of cidrs) {
    const [, ip = "", bits] = /^(.*)\/(\d+)$/.exec(cidr) ?? [];
    try {
      networks.addSubnet(ip, Number(bits), familyOf(ip));
    } catch {
      const problem = `${JSON.stringify(cidr)} is not a network such as 10.0.0.0/8`;
      throw new TsagentError("INVALID_CONFIG", `http_config.allow_write_http_from: ${problem}`);
    }
  }
  // As in Consul, a caller with no IP is in no network.
  return ({ remoteAddress }) =>
    remoteAddress !== undefined && networks.check(remoteAddress, familyOf(remoteAddress));
}
