// Looks names up as Go's own resolver does: the hosts file, then DNS with resolv.conf's search list.
// `dns.lookup` would hold a thread of libuv's pool, and two silent look-ups would then block all others.
import { readFileSync } from "node:fs";
import type { LookupFunction } from "node:net";
import { ipFamily } from "./address.js";
import { systemClock } from "./clock.js";
import { errnoOf } from "./errors.js";
import { settlesWithin, waitFor } from "./wait.js";

/** Some resolvers drop AAAA questions, so IPv4 addresses wait no longer than this for the IPv6 ones. */
const IPV6_GRACE_MS = 500;
const NO_SUCH_NAME = ["ENOTFOUND", "ENODATA", "EBADNAME"];

/** Where answers come from. Tests replace these. */
export interface NameSources {
  /** Holds `hosts`, `resolv.conf` and `nsswitch.conf`. */
  directory: string;
  /** In place of resolv.conf's. */
  servers?: string[];
}

const systemLookups = new Map<string, Promise<string[]>>();

/** At least one IP, IPv4 first. As `dns.lookup` does, it rejects with the code ENOTFOUND or EAI_AGAIN. */
export async function resolveHost(
  host: string,
  signal?: AbortSignal,
  sources: NameSources = { directory: "/etc" },
): Promise<string[]> {
  if (ipFamily(host)) return [host];
  const name = host.toLowerCase().replace(/\.$/, "");
  const listed = readTable(sources, "hosts")
    .filter(([ip = "", ...names]) => names.includes(name) && ipFamily(ip))
    .map(([ip]) => ip!);
  if (listed.length > 0) return ipv4First(listed);
  // RFC 6761 reserves these names, and an image built from scratch may have no hosts file.
  if (name === "localhost" || name.endsWith(".localhost")) return ["127.0.0.1", "::1"];

  const { ips, failures } = await searchDns(host, sources, signal);
  if (ips.length > 0) return ips;
  // The system would ask a silent resolver too, and lose a thread to it.
  if (!failures.includes("ETIMEOUT") && hasOtherSources(sources))
    return waitFor((resolve, reject) => {
      askSystem(host).then(resolve, reject);
      return () => {};
    }, signal);
  const code = failures.every((failure) => NO_SUCH_NAME.includes(failure)) ? "ENOTFOUND" : "EAI_AGAIN";
  const reason = code === "ENOTFOUND" ? "no such host" : "temporary failure in name resolution";
  throw Object.assign(new Error(`lookup ${host}: ${reason}`), { code });
}

/** `resolveHost` as the `lookup` option of `net.connect` and `http.request`. */
export function lookupUntil(signal?: AbortSignal): LookupFunction {
  return (host, { all }, callback) => {
    resolveHost(host, signal).then(
      (ips) => {
        const found = ips.map((address) => ({ address, family: ipFamily(address) }));
        if (all) callback(null, found);
        else callback(null, found[0]!.address, found[0]!.family);
      },
      (error: Error) => callback(error, []),
    );
  };
}

/** Each line's words, in lower case and without comments. A missing file is an empty one. */
function readTable({ directory }: NameSources, file: string): string[][] {
  try {
    const lines = readFileSync(`${directory}/${file}`, "utf8").toLowerCase().split("\n");
    return lines.map((line) =>
      line
        .replace(/[#;].*/, "")
        .trim()
        .split(/\s+/),
    );
  } catch {
    return [];
  }
}

function ipv4First(ips: string[]): string[] {
  return [...new Set(ips)].sort((one, other) => ipFamily(one) - ipFamily(other));
}

async function searchDns(
  host: string,
  sources: NameSources,
  signal: AbortSignal | undefined,
): Promise<{ ips: string[]; failures: string[] }> {
  const { search, ndots, timeoutMs, tries } = readResolvConf(sources);
  const suffixed = host.endsWith(".") ? [] : search.map((domain) => `${host}.${domain}`);
  const dots = host.split(".").length - 1;
  const candidates = dots >= ndots ? [host, ...suffixed] : [...suffixed, host];

  // One for each look-up, so that it reads today's resolv.conf and can be cancelled alone.
  const resolver = new (process.getBuiltinModule("node:dns").promises.Resolver)({
    timeout: timeoutMs,
    tries,
  });
  if (sources.servers) resolver.setServers(sources.servers);
  const failures: string[] = [];
  const noteFailure = (error: unknown): string[] => {
    failures.push(errnoOf(error) ?? "");
    return [];
  };
  const ask = async (name: string): Promise<string[]> => {
    const askingIpv6 = resolver.resolve6(name).catch(noteFailure);
    const ipv4 = await resolver.resolve4(name).catch(noteFailure);
    if (ipv4.length > 0 && !(await settlesWithin(systemClock, IPV6_GRACE_MS, askingIpv6))) return ipv4;
    return [...ipv4, ...(await askingIpv6)];
  };
  for (const name of candidates) {
    const ips = await waitFor<string[]>((resolve, reject) => {
      ask(name).then(resolve, reject);
      return () => resolver.cancel();
    }, signal);
    if (ips.length > 0) return { ips, failures };
  }
  return { ips: [], failures };
}

function readResolvConf(sources: NameSources): {
  search: string[];
  ndots: number;
  timeoutMs: number;
  tries: number;
} {
  const lines = readTable(sources, "resolv.conf");
  const [, ...search] = lines.findLast(([key]) => key === "search" || key === "domain") ?? [];
  const options = lines.filter(([key]) => key === "options").flat();
  const option = (name: string, fallback: number): number => {
    const given = options.findLast((word) => new RegExp(`^${name}:\\d{1,2}$`).test(word));
    return given ? Number(given.slice(name.length + 1)) : fallback;
  };
  return {
    search: search.filter((domain) => domain !== "."),
    ndots: option("ndots", 1),
    timeoutMs: Math.max(option("timeout", 2), 1) * 1000,
    tries: Math.max(option("attempts", 3), 1),
  };
}

/** Whether the system knows names that neither the hosts file nor DNS does, through mDNS or LDAP for example. */
function hasOtherSources(sources: NameSources): boolean {
  if (process.platform !== "linux") return true;
  const [, ...services] = readTable(sources, "nsswitch.conf").find(([key]) => key === "hosts:") ?? [];
  return services.some((service) => /^\w+$/.test(service) && service !== "files" && service !== "dns");
}

/** A system look-up cannot be cancelled, so callers share the one that is under way for a name. */
function askSystem(host: string): Promise<string[]> {
  const asking =
    systemLookups.get(host) ??
    process
      .getBuiltinModule("node:dns")
      .promises.lookup(host, { all: true })
      .then((found) => ipv4First(found.map(({ address }) => address)))
      .finally(() => systemLookups.delete(host));
  systemLookups.set(host, asking);
  return asking;
}
