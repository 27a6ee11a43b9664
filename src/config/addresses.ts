// The values that hold addresses, none of them blank. Each may be a go-sockaddr template, and then give several.
import { isIP } from "node:net";
import { isJoinString, parseJoinString } from "../cloud/join-string.js";
import { formatEndpoint, isUnspecified, parseHostPort } from "../runtime/address.js";
import { localAddresses } from "./interfaces.js";
import { type At, located, refuse } from "../input/shape.js";

const UNIX = "unix://";
const UNMATCHED = "the template matches no address of this machine";

async function rendered(given: string, at: At): Promise<string> {
  if (!given.includes("{{")) return given.trim();
  const { expandTemplate } = await import("./sockaddr/template.js");
  return located(at, () => expandTemplate(given, localAddresses())).trim();
}

async function expand(given: string, at: At): Promise<string[]> {
  const addresses = await rendered(given, at);
  if (addresses) return [...new Set(addresses.split(/\s+/))];
  if (!at.asConsul) refuse(at, UNMATCHED);
  at.ignored?.add(`${at.path} (${UNMATCHED})`);
  return [];
}

/** Fleets share `advertise_addr_wan = "{{ GetPublicIP }}"`, and Consul uses its default where there is none. */
export function unlessUnmatched(
  resolve: (given: string, at: At) => Promise<string>,
): (given: string, at: At) => Promise<string | undefined> {
  return async (given, at) => {
    const address = await rendered(given, at);
    return address ? resolve(address, at) : void at.ignored?.add(`${at.path} (${UNMATCHED})`);
  };
}

async function expandToOne(given: string, at: At): Promise<string> {
  const all = await expand(given, at);
  if (all.length > 1) refuse(at, `expected one address, got ${all.join(", ")}`);
  return all[0] ?? refuse(at, UNMATCHED);
}

function ipOf(address: string, at: At): string {
  const bare = address.replace(/^\[(.*)\]$/, "$1");
  return isIP(bare) ? bare : refuse(at, `${JSON.stringify(address)} is not an IP address`);
}

export async function oneIp(given: string, at: At): Promise<string> {
  return ipOf(await expandToOne(given, at), at);
}

/** An IP, with a port if it is not the one that we listen on. */
export async function advertised(given: string, at: At): Promise<string> {
  const address = await expandToOne(given, at);
  const { host, port } = located(at, () => parseHostPort(address));
  if (isUnspecified(ipOf(host, at))) refuse(at, `other members cannot reach us at ${host}`);
  return port === undefined ? host : formatEndpoint({ host, port });
}

export async function ipList(given: string, at: At): Promise<string[]> {
  const addresses = await expand(given, at);
  return addresses.map((address) => ipOf(address, at));
}

export async function ipsOrSockets(given: string, at: At): Promise<({ path: string } | { host: string })[]> {
  const addresses = await expand(given, at);
  return addresses.map((address) =>
    address.startsWith(UNIX) && address !== UNIX
      ? { path: address.slice(UNIX.length) }
      : { host: ipOf(address, at) },
  );
}

/** IPs or DNS names, each with an optional port. */
export async function peers(given: string, at: At): Promise<string[]> {
  const addresses = await expand(given, at);
  for (const address of addresses) located(at, () => parseHostPort(address));
  return addresses;
}

export async function joinEntries(given: string, at: At): Promise<string[]> {
  if (isJoinString(given)) {
    located(at, () => parseJoinString(given));
    return [given];
  }
  if (!at.asConsul || at.flag) return peers(given, at);
  // Consul finds such a fault only when it dials, and goes on with the other entries.
  const entries = await expand(given, at);
  if (entries.every(isAddress)) return entries;
  at.ignored?.add(`${at.path} (it is not an IP or a DNS name, with an optional :port)`);
  return [];
}

function isAddress(text: string): boolean {
  try {
    parseHostPort(text);
    return true;
  } catch {
    return false;
  }
}
