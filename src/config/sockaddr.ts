// go-sockaddr templates, such as {{ GetPrivateInterfaces | include "name" "eth" | attr "address" }}.
// Pipelines of its functions are read; Go's control structures (range, with, if) are not.
import { ipToBytes } from "../runtime/address.js";
import { TsagentError } from "../runtime/errors.js";
import type { InterfaceAddress } from "./interfaces.js";
import { didYouMean } from "../input/suggest.js";
import { parseNetwork } from "../runtime/network.js";

type Addresses = InterfaceAddress[];
type Test = (entry: InterfaceAddress) => boolean;

function fail(problem: string): never {
  throw new TsagentError("INVALID_CONFIG", `in the template, ${problem}`);
}

function choose<T>(table: Record<string, T>, name: string, what: string): T {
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

const not =
  (test: Test): Test =>
  (entry) =>
    !test(entry);
const isIpv6: Test = ({ address }) => address.includes(":");
const isPrivate = RFCS[6890];
const isForwardable = not(within(NOT_FORWARDED));

const TYPES: Record<string, Test> = { ip: () => true, ipv4: not(isIpv6), ipv6: isIpv6 };
const FLAGS: Record<string, Test> = {
  up: () => true,
  down: () => false,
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
const allFlags = (names: string): Test => {
  const tests = named(FLAGS, names, "flag");
  return (entry) => tests.every((test) => test(entry));
};

const SELECTORS: Record<string, (argument: string) => Test> = {
  address: (pattern) => matching(pattern, "address"),
  name: (pattern) => matching(pattern, "name"),
  flag: allFlags,
  flags: allFlags,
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
};

function sorted(addresses: Addresses, keys: string): Addresses {
  // Sorting is stable, so sorting by the last key first leaves the first key deciding.
  return keys.split(",").reduceRight((result, signedKey) => {
    const key = choose(SORT_KEYS, signedKey.trim().replace(/^[+-]/, "").toLowerCase(), "sort key");
    const direction = signedKey.trim().startsWith("-") ? -1 : 1;
    return result.toSorted((a, b) => direction * (Number(key(a) > key(b)) - Number(key(a) < key(b))));
  }, addresses);
}

const attributes = (addresses: Addresses, name = "address"): string[] =>
  addresses.map(choose(ATTRIBUTES, name.toLowerCase(), "attribute"));
const first = (addresses: Addresses, name?: string): string => attributes(addresses, name)[0] ?? "";
const spaced = (addresses: Addresses): string => attributes(addresses).join(" ");
const best = (all: Addresses, test: Test): Addresses =>
  sorted(all.filter(isForwardable).filter(test), "default,type,size");
const selector = (name: string, argument: string): Test =>
  choose(SELECTORS, name.toLowerCase(), "selector")(argument);
const count = (text: string): number => (/^-?\d+$/.test(text) ? Number(text) : fail("expected a number"));

/** Each takes the addresses so far, then as many arguments as it declares. */
const FUNCTIONS: Record<string, (input: Addresses, ...args: string[]) => Addresses | string> = {
  GetAllInterfaces: (all) => all,
  GetDefaultInterfaces: (all) => all.filter((entry) => entry.isDefault),
  GetPrivateInterfaces: (all) => best(all, isPrivate),
  GetPublicInterfaces: (all) => best(all, not(isPrivate)),
  GetPrivateIP: (all) => first(best(all, isPrivate)),
  GetPrivateIPs: (all) => spaced(best(all, isPrivate)),
  GetPublicIP: (all) => first(best(all, not(isPrivate))),
  GetPublicIPs: (all) => spaced(best(all, not(isPrivate))),
  GetInterfaceIP: (all, name) =>
    first(sorted(all.filter(isForwardable).filter(matching(name, "name")), "type,size")),
  GetInterfaceIPs: (all, name) => spaced(sorted(all.filter(matching(name, "name")), "type,size")),
  include: (input, name, argument) => input.filter(selector(name, argument)),
  exclude: (input, name, argument) => input.filter(not(selector(name, argument))),
  sort: sorted,
  limit: (input, most) => input.slice(0, count(most)),
  offset: (input, skipped) => input.slice(count(skipped)),
  unique: (input, name) => {
    const values = attributes(input, name);
    return input.filter((_, index) => values[index] !== values[index - 1]);
  },
  attr: (input, name) => first(input, name),
  join: (input, name, separator) => attributes(input, name).join(separator),
};

const TOKEN = /\s*("(?:[^"\\]|\\.)*"|`[^`]*`|\||-?\}\}|[\w.$-]+)/y;

/** The commands from `start` up to the closing braces, each a function's name and its arguments. */
function readPipeline(template: string, start: number): { commands: string[][]; end: number; trim: boolean } {
  const commands: string[][] = [[]];
  TOKEN.lastIndex = start;
  for (;;) {
    const token = TOKEN.exec(template)?.[1] ?? fail('expected a function, a quoted argument, "|" or "}}"');
    if (token === "}}" || token === "-}}") return { commands, end: TOKEN.lastIndex, trim: token === "-}}" };
    if (token === "|") commands.push([]);
    else if (token.startsWith('"')) commands.at(-1)!.push(token.slice(1, -1).replace(/\\(["\\])/g, "$1"));
    else commands.at(-1)!.push(token.replaceAll("`", ""));
  }
}

function evaluate(commands: string[][], all: Addresses): string {
  let value: Addresses | string = all;
  for (const [index, [name = "", ...args]] of commands.entries()) {
    const run = choose(FUNCTIONS, name, "function");
    if (name.startsWith("Get") !== (index === 0)) fail("a pipeline has one Get function, at its start");
    if (args.length !== run.length - 1) fail(`${name} takes ${run.length - 1} arguments, not ${args.length}`);
    if (typeof value === "string") fail(`${name} needs interfaces, and is given text`);
    value = run(value, ...args);
  }
  return typeof value === "string" ? value : fail('the result is interfaces. Add | attr "address"');
}

export function expandTemplate(template: string, all: Addresses): string {
  let output = "";
  let rest = template;
  while (rest.includes("{{")) {
    const open = rest.indexOf("{{");
    const trimBefore = rest.startsWith("{{- ", open);
    const { commands, end, trim } = readPipeline(rest, open + (trimBefore ? 3 : 2));
    const before = rest.slice(0, open);
    output += trimBefore ? before.trimEnd() : before;
    output += evaluate(commands, all);
    rest = trim ? rest.slice(end).trimStart() : rest.slice(end);
  }
  return output + rest;
}
