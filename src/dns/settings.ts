import { isIP } from "node:net";
import { type Endpoint, isUnspecified, parseHostPort } from "../runtime/address.js";
import { TsagentError } from "../runtime/errors.js";
import type { DnsSettings } from "./options.js";
import { isEncodable } from "./wire/records.js";

const DNS_PORT = 53;
const DEFAULT_UDP_ANSWERS = 3;
const MAX_UDP_ANSWERS = 8;
/** RFC 2181's greatest TTL. */
const MAX_TTL_SECONDS = 2 ** 31 - 1;
/** Leaves room for the names that we make under a domain: an IPv6 address in hex, and a datacenter. */
const MAX_DOMAIN_LENGTH = 128;

/** DnsSettings, checked and with their defaults. */
export interface ResolvedDnsSettings extends Omit<DnsSettings, "recursors"> {
  /** In lower case, the longest first. */
  domains: string[];
  mainDomain: string;
  recursors: Endpoint[];
  recursorTimeoutMs: number;
  allowStale: boolean;
  udpAnswerLimit: number;
  nodeMetaTxt: boolean;
}

export function resolveDnsSettings(domain: string, given: DnsSettings): ResolvedDnsSettings {
  const mainDomain = parseDomain(domain);
  const domains = given.altDomain ? [mainDomain, parseDomain(given.altDomain)] : [mainDomain];
  return {
    ...given,
    mainDomain,
    domains: domains.sort((a, b) => b.length - a.length),
    recursors: (given.recursors ?? []).map(parseRecursor),
    recursorTimeoutMs: given.recursorTimeoutMs || 2_000,
    allowStale: given.allowStale ?? true,
    udpAnswerLimit: Math.min(given.udpAnswerLimit || DEFAULT_UDP_ANSWERS, MAX_UDP_ANSWERS),
    nodeMetaTxt: given.nodeMetaTxt ?? true,
  };
}

export function toTtl(ms = 0): number {
  return Math.min(Math.max(0, Math.floor(ms / 1000)), MAX_TTL_SECONDS);
}

/** The service's own TTL, else that of the longest prefix that matches. */
export function serviceTtl({ serviceTtlMs }: ResolvedDnsSettings, service: string): number {
  if (!serviceTtlMs) return 0;
  if (Object.hasOwn(serviceTtlMs, service)) return toTtl(serviceTtlMs[service]);
  for (let length = service.length; length >= 0; length--) {
    const ms = serviceTtlMs[`${service.slice(0, length)}*`];
    if (ms !== undefined) return toTtl(ms);
  }
  return 0;
}

function parseDomain(text: string): string {
  const domain = text.toLowerCase().replace(/^\.|\.$/g, "");
  if (isEncodable(domain) && Buffer.byteLength(domain) <= MAX_DOMAIN_LENGTH) return domain;
  throw new TsagentError(
    "INVALID_CONFIG",
    `${JSON.stringify(text)} cannot be a DNS domain: it needs labels of 1 to 63 bytes, and at most ${MAX_DOMAIN_LENGTH} in all`,
  );
}

function parseRecursor(text: string): Endpoint {
  const { host, port = DNS_PORT } = parseHostPort(text);
  if (isIP(host) && isUnspecified(host))
    throw new TsagentError("INVALID_CONFIG", `the DNS recursor ${text} names no machine: give its address`);
  return { host, port };
}
