import { ipFamily, ipToBytes } from "./address.js";
import { TsagentError } from "./errors.js";

/** A test for membership of a network such as `10.0.0.0/8`. A bare IP is a network of one. */
export function parseNetwork(cidr: string): (ip: string) => boolean {
  const [, base = "", length] = /^([^/]*)(?:\/(\d{1,3}))?$/.exec(cidr) ?? [];
  const network = ipFamily(base) ? ipToBytes(base) : undefined;
  if (!network || Number(length) > network.length * 8)
    throw new TsagentError("INVALID_CONFIG", `${JSON.stringify(cidr)} is not a network such as "10.0.0.0/8"`);
  const hostBits = BigInt(length === undefined ? 0 : network.length * 8 - Number(length));
  const prefixOf = (bytes: Buffer): bigint => BigInt(`0x${bytes.toString("hex")}`) >> hostBits;
  return (ip) => {
    const bytes = ipToBytes(ip);
    return bytes.length === network.length && prefixOf(bytes) === prefixOf(network);
  };
}
