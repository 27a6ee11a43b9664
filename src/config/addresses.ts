// The keys that hold addresses. Each may be a go-sockaddr template, and may then give several.
import { isIP } from "node:net";
import { formatEndpoint, isUnspecified, parseHostPort } from "../runtime/address.js";
import { localAddresses } from "./interfaces.js";
import { type At, deferred, located, refuse } from "../input/shape.js";

const UNIX = "unix://";

async function expand(given: string, at: At): Promise<string[]> {
  let expanded = given;
  if (given.includes("{{")) {
    const { expandTemplate } = await import("./sockaddr.js");
    expanded = located(at, () => expandTemplate(given, localAddresses()));
    if (expanded.trim() === "") refuse(at, "the template matches no address of this machine");
  }
  return [...new Set(expanded.split(/\s+/).filter(Boolean))];
}

async function expandToOne(given: string, at: At): Promise<string | undefined> {
  const all = await expand(given, at);
  if (all.length > 1) refuse(at, `expected one address, got ${all.join(", ")}`);
  return all[0];
}

function ipOf(address: string, at: At): string {
  const bare = address.replace(/^\[(.*)\]$/, "$1");
  return isIP(bare) ? bare : refuse(at, `${JSON.stringify(address)} is not an IP address`);
}

export const oneIp = deferred(async (given, at) => {
  const address = await expandToOne(given, at);
  return address && ipOf(address, at);
});

/** An IP, with a port if it is not the one that we listen on. */
export const advertised = deferred(async (given, at) => {
  const address = await expandToOne(given, at);
  if (!address) return undefined;
  const { host, port } = located(at, () => parseHostPort(address));
  if (isUnspecified(ipOf(host, at))) refuse(at, `other members cannot reach us at ${host}`);
  return port === undefined ? host : formatEndpoint({ host, port });
});

export const ipList = deferred(async (given, at) => (await expand(given, at)).map((ip) => ipOf(ip, at)));

export const ipsOrSockets = deferred(async (given, at) =>
  (await expand(given, at)).map((address) =>
    address.startsWith(UNIX) && address !== UNIX
      ? { path: address.slice(UNIX.length) }
      : { host: ipOf(address, at) },
  ),
);

/** IPs or DNS names, each with an optional port. */
export const peers = deferred(async (given, at) => {
  // The rest of such a string holds cloud credentials.
  if (given.includes("provider="))
    refuse(at, "cloud auto-join (provider=...) is not supported: give a DNS name or an IP", "UNSUPPORTED");
  const addresses = await expand(given, at);
  for (const address of addresses) located(at, () => parseHostPort(address));
  return addresses;
});

export async function resolveAll<T>(pending: (() => Promise<T[]>)[] = []): Promise<T[]> {
  return (await Promise.all(pending.map((resolve) => resolve()))).flat();
}
