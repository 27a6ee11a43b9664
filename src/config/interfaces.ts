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

/** From Linux's net/if.h. */
const FLAG_BITS = { broadcast: 0x2, pointToPoint: 0x10, multicast: 0x1000 };

export function hasFlag({ name, loopback }: InterfaceAddress, flag: keyof typeof FLAG_BITS): boolean {
  try {
    return (Number(readFileSync(`/sys/class/net/${name}/flags`, "latin1")) & FLAG_BITS[flag]) !== 0;
  } catch {
    return !loopback && flag !== "pointToPoint"; // Where the system does not say, it is taken for Ethernet.
  }
}

function defaultInterface(): string | undefined {
  try {
    return /^(\S+)\t00000000\t/m.exec(readFileSync("/proc/net/route", "latin1"))?.[1];
  } catch {
    return undefined; // Only Linux has the table.
  }
}
