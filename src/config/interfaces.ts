import { readFileSync } from "node:fs";
import { networkInterfaces } from "node:os";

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
