// How go-sockaddr selects, sorts and describes the addresses of a machine.
import { didYouMean } from "../../input/suggest.js";
import { ipFromBytes, ipToBytes } from "../../runtime/address.js";
import { parseNetwork } from "../../runtime/network.js";
import { hasFlag, type InterfaceAddress } from "../interfaces.js";
import { fail } from "./syntax.js";

type Addresses = InterfaceAddress[];
export type Test = (entry: InterfaceAddress) => boolean;

export function choose<T>(table: Record<string, T>, name: string, what: string): T {
  if (Object.hasOwn(table, name)) return table[name]!;
  const names = Object.keys(table);
  const fix = didYouMean(name, names) || ` Use ${names.join(", ")}`;
  fail(`${JSON.stringify(name)} is not a supported ${what}.${fix}`);
}

function within(cidrs: string): Test {
  const networks = cidrs.split("|").map(parseNetwork);
  return ({ address }) => networks.some((contains) => contains(address));
}

function matching(pattern: string, field: "name" | "address"): Test {
  try {
    const expression = new RegExp(pattern);
    return (entry) => expression.test(entry[field]);
  } catch {
    fail(`${JSON.stringify(pattern)} is not a regular expression`);
  }
}

const RFC_1918 = "10.0.0.0/8|172.16.0.0/12|192.168.0.0/16";
const LINK_LOCAL = "169.254.0.0/16|fe80::/10";
const NOT_FORWARDED =
  `${LINK_LOCAL}|0.0.0.0/8|127.0.0.0/8|192.0.0.0/24|192.0.2.0/24|198.51.100.0/24|203.0.113.0/24|` +
  "240.0.0.0/4|::/127|2001:db8::/32|2001:10::/28";
const RFCS = {
  1918: within(RFC_1918),
  4193: within("fc00::/7"),
  6598: within("100.64.0.0/10"),
  6890: within(
    `${RFC_1918}|${NOT_FORWARDED}|100.64.0.0/10|192.88.99.0/24|198.18.0.0/15|` +
      "64:ff9b::/96|100::/64|2001::/23|2002::/16|fc00::/7",
  ),
};

export const not =
  (test: Test): Test =>
  (entry) =>
    !test(entry);
const isIpv6: Test = ({ address }) => address.includes(":");
const isPrivate = RFCS[6890];
export const isForwardable = not(within(NOT_FORWARDED));

const TYPES: Record<string, Test> = { ip: () => true, ipv4: not(isIpv6), ipv6: isIpv6 };
const INTERFACE_FLAGS: Record<string, Test> = {
  up: () => true,
  down: () => false,
  broadcast: (entry) => hasFlag(entry, "broadcast"),
  multicast: (entry) => hasFlag(entry, "multicast"),
  "point-to-point": (entry) => hasFlag(entry, "pointToPoint"),
};
const ADDRESS_KINDS: Record<string, Test> = {
  loopback: (entry) => entry.loopback,
  forwardable: isForwardable,
  "link-local unicast": within(LINK_LOCAL),
  "global unicast": not(within(`${LINK_LOCAL}|127.0.0.0/8|::/127`)),
};

const named = (table: Record<string, Test>, names: string, what: string): Test[] =>
  names
    .toLowerCase()
    .split("|")
    .map((name) => choose(table, name, what));
const anyOf =
  (tests: Test[]): Test =>
  (entry) =>
    tests.some((test) => test(entry));
/** go-sockaddr takes an address that has any of the kinds, or whose interface has all of the flags. */
function flagged(names: string): Test {
  const tests = named({ ...INTERFACE_FLAGS, ...ADDRESS_KINDS }, names, "flag");
  const flags = tests.filter((test) => Object.values(INTERFACE_FLAGS).includes(test));
  const isOfKind = anyOf(tests.filter((test) => !flags.includes(test)));
  return (entry) => isOfKind(entry) || (flags.length > 0 && flags.every((test) => test(entry)));
}

const SELECTORS: Record<string, (argument: string) => Test> = {
  address: (pattern) => matching(pattern, "address"),
  name: (pattern) => matching(pattern, "name"),
  flag: flagged,
  flags: flagged,
  network: within,
  rfc: (numbers) => anyOf(named(RFCS, numbers, "RFC")),
  size: (bits) => (entry) => entry.prefixLength === Number(bits),
  type: (names) => anyOf(named(TYPES, names, "type")),
};

const SORT_KEYS: Record<string, (entry: InterfaceAddress) => string | number> = {
  address: ({ address }) => ipToBytes(address).toString("hex").padStart(32, "0"),
  default: (entry) => Number(!entry.isDefault),
  name: (entry) => entry.name,
  private: (entry) => Number(!isPrivate(entry)),
  size: (entry) => entry.prefixLength,
  type: (entry) => Number(isIpv6(entry)),
};

const ATTRIBUTES: Record<string, (entry: InterfaceAddress) => string> = {
  address: (entry) => entry.address,
  name: (entry) => entry.name,
  network: (entry) => shifted([entry], "network", "+0")[0]!.address,
  mask_bits: (entry) => String(entry.prefixLength),
  type: (entry) => (isIpv6(entry) ? "IPv6" : "IPv4"),
};

export function sorted(addresses: Addresses, keys: string): Addresses {
  // Sorting is stable, so sorting by the last key first leaves the first key deciding.
  return keys.split(",").reduceRight((result, signedKey) => {
    const key = choose(SORT_KEYS, signedKey.trim().replace(/^[+-]/, "").toLowerCase(), "sort key");
    const direction = signedKey.trim().startsWith("-") ? -1 : 1;
    return result.toSorted((a, b) => direction * (Number(key(a) > key(b)) - Number(key(a) < key(b))));
  }, addresses);
}

export function attributes(addresses: Addresses, name = "address"): string[] {
  return addresses.map(choose(ATTRIBUTES, name.toLowerCase(), "attribute"));
}

export function selector(name: string, argument: string): Test {
  return choose(SELECTORS, name.toLowerCase(), "selector")(argument);
}

/** Of several networks, the addresses in the first come first. */
export function included(addresses: Addresses, name: string, argument: string): Addresses {
  const choices = name.toLowerCase() === "network" ? argument.split("|") : [argument];
  return [...new Set(choices.flatMap((choice) => addresses.filter(selector(name, choice))))];
}

export function privateOnes(all: Addresses): Addresses {
  return sorted(all.filter(isForwardable).filter(isPrivate), "default,type,size");
}

export function publicOnes(all: Addresses): Addresses {
  return sorted(all.filter(isForwardable).filter(not(isPrivate)), "default,type,size");
}

/** `math`. From "network" it counts on from the network's first address, or back from its end, and stays inside it. */
export function shifted(addresses: Addresses, base: string, amount: string): Addresses {
  const staysInside = choose({ address: false, network: true }, base.toLowerCase(), "base for math");
  if (!/^[+-]\d{1,18}$/.test(amount)) fail('math takes an amount with a sign, such as "+1"');
  return addresses.map((entry) => {
    const bytes = ipToBytes(entry.address);
    const bits = bytes.length * 8;
    const own = BigInt(`0x${bytes.toString("hex")}`);
    const hostBits = bits - entry.prefixLength;
    const moved = staysInside
      ? own - BigInt.asUintN(hostBits, own) + BigInt.asUintN(hostBits, BigInt(amount))
      : BigInt.asUintN(bits, own + BigInt(amount));
    return { ...entry, address: ipFromBytes(Buffer.from(moved.toString(16).padStart(bits / 4, "0"), "hex")) };
  });
}
