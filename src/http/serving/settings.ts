import { validateHeaderName, validateHeaderValue } from "node:http";
import type { Socket } from "node:net";
import { canonicalIp } from "../../runtime/address.js";
import { messageOf, TsagentError } from "../../runtime/errors.js";
import { parseNetwork } from "../../runtime/network.js";
import type { HttpOptions } from "../options.js";
import type { Api } from "../route.js";

/** Throws INVALID_CONFIG now for what would otherwise fail on every request. */
export function resolveHttpSettings(
  options: HttpOptions,
): Pick<Api, "options" | "commonHeaders" | "mayWrite"> {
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
    commonHeaders: {
      ...options.responseHeaders,
      ...translates,
      "X-Consul-Default-ACL-Policy": options.defaultAclPolicy ?? "allow",
    },
    mayWrite: options.allowWriteFrom?.length ? isWithin(options.allowWriteFrom) : () => true,
  };
}

function isWithin(cidrs: string[]): (socket: Socket) => boolean {
  const networks = cidrs.map((cidr) => {
    try {
      return parseNetwork(cidr);
    } catch (error) {
      throw new TsagentError("INVALID_CONFIG", `http_config.allow_write_http_from: ${messageOf(error)}`);
    }
  });
  // As in Consul, a caller with no IP is in no network.
  return ({ remoteAddress }) =>
    remoteAddress !== undefined && networks.some((contains) => contains(canonicalIp(remoteAddress)));
}
