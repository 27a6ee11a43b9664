import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import { networkInterfaces } from "node:os";
import { ipToBytes } from "../runtime/address.js";
import { TsagentError } from "../runtime/errors.js";

/** One address of a network interface that is up. */
export interface InterfaceAddress {
  name: string;
  address: string;
  prefixLength: number;
  loopback: boolean;
  /** Whether the interface carries the default route. */
  isDefault: boolean;
}

export function localAddresses(): InterfaceAddress[] {
  const defaultName = defaultInterface();
  return Object.entries(networkInterfaces()).flatMap(([name, addresses = []]) =>
    addresses.map(({ address, cidr, internal }) => ({
      name,
      address,
      prefixLength: Number(cidr?.split("/")[1] ?? 0),
      loopback: internal,
      isDefault: name === defaultName,
    })),
  );
}

function defaultInterface(): string | undefined {
  try {
    return /^(\S+)\t00000000\t/m.exec(readFileSync("/proc/net/route", "latin1"))?.[1];
  } catch {
    return undefined; // Only Linux has the table.
  }
}

/** A test for membership of a network such as `10.0.0.0/8`. A bare IP is a network of one. */
export function parseNetwork(cidr: string): (ip: string) => boolean {
  const [, base = "", length] = /^([^/]*)(?:\/(\d{1,3}))?$/.exec(cidr) ?? [];
  const network = isIP(base) ? ipToBytes(base) : undefined;
  if (!network || Number(length) > network.length * 8)
    throw new TsagentError("INVALID_CONFIG", `${JSON.stringify(cidr)} is not a network such as "10.0.0.0/8"`);
  const hostBits = BigInt(length === undefined ? 0 : network.length * 8 - Number(length));
  const prefixOf = (bytes: Buffer): bigint => BigInt(`0x${bytes.toString("hex")}`) >> hostBits;
  return (ip) => {
    const bytes = ipToBytes(ip);
    return bytes.length === network.length && prefixOf(bytes) === prefixOf(network);
  };
}
