import { isIPv4, isIPv6 } from "node:net";
import { TsagentError } from "./errors.js";

export interface Endpoint {
  readonly host: string;
  readonly port: number;
}

export function formatEndpoint({ host, port }: Endpoint): string {
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}

/** As `net.isIP`, whose first try at anything but IPv4 compiles a pattern that costs about 8 ms and 0.3 MB. */
export function ipFamily(text: string): 0 | 4 | 6 {
  if (isIPv4(text)) return 4;
  return text.indexOf(":") !== text.lastIndexOf(":") && isIPv6(text) ? 6 : 0;
}

/** Reads `host`, `host:port`, a bare IPv6 address, `[v6]` or `[v6]:port`. */
export function parseHostPort(text: string): { host: string; port: number | undefined } {
  if (ipFamily(text) === 6) return { host: text, port: undefined };
  const refuse = (why: string): TsagentError =>
    new TsagentError("INVALID_ARGUMENT", `${JSON.stringify(text)} is not an address: ${why}`);
  // It may be a piece of a provider= string, which can hold credentials.
  if (text.includes("="))
    throw new TsagentError(
      "INVALID_ARGUMENT",
      'an address has no "=". A provider= or exec= string must be one value, in quotes',
    );
  if (text.includes("://")) throw refuse("give host or host:port, with no scheme");
  const [, bracketed, plain, portText] = /^(?:\[([^\]]*)\]|([\w.-]{1,254}))(?::(.*))?$/.exec(text) ?? [];
  const host = bracketed ?? plain;
  if (host === undefined) throw refuse("expected an IP or a DNS name, with an optional :port");
  if (bracketed !== undefined && ipFamily(host) !== 6) throw refuse("only an IPv6 address goes in brackets");
  if (/^[\d.]+$/.test(host) && ipFamily(host) !== 4)
    throw refuse("an IPv4 address is four numbers from 0 to 255");
  if (portText === undefined) return { host, port: undefined };
  const port = Number(portText);
  if (!/^\d+$/.test(portText) || port < 1 || port > 65535) throw refuse("the port must be from 1 to 65535");
  return { host, port };
}

export function isUnspecified(ip: string): boolean {
  return ipToBytes(ip).every((byte) => byte === 0);
}

export function isLoopback(ip: string): boolean {
  const canonical = canonicalIp(ip);
  return canonical === "::1" || canonical.startsWith("127.");
}

/** A socket on `::` shows an IPv4 client as `::ffff:a.b.c.d`. */
export function withoutMapping(ip: string): string {
  return ip.replace(/^::ffff:(?=\d+\.)/, "");
}

/** One spelling per address, as Go prints it, so that text can be compared. */
export function canonicalIp(ip: string): string {
  return ipFromBytes(ipToBytes(ip));
}

/** 4 bytes for IPv4, 16 for IPv6. `ip` must be valid. */
export function ipToBytes(ip: string): Buffer {
  if (!ip.includes(":")) return Buffer.from(ip.split(".").map(Number));
  const bytesOf = (groups = ""): number[] =>
    groups.split(":").flatMap((group) => {
      if (group.includes(".")) return [...ipToBytes(group)];
      return group === "" ? [] : [parseInt(group, 16) >> 8, parseInt(group, 16) & 0xff];
    });
  const [head, tail] = ip.replace(/%.*/, "").split("::");
  const bytes = Buffer.alloc(16);
  const tailBytes = bytesOf(tail);
  bytes.set(bytesOf(head));
  bytes.set(tailBytes, 16 - tailBytes.length);
  return bytes;
}

/** An IPv4-mapped address comes out as IPv4. */
export function ipFromBytes(bytes: Uint8Array): string {
  if (bytes.length === 4) return `${bytes[0]}.${bytes[1]}.${bytes[2]}.${bytes[3]}`;
  if (bytes.length !== 16) throw new TsagentError("MALFORMED", `an IP address of ${bytes.length} bytes`);
  const groups = Array.from({ length: 8 }, (_, at) =>
    ((bytes[at * 2]! << 8) | bytes[at * 2 + 1]!).toString(16),
  );
  const full = groups.join(":");
  if (full.startsWith("0:0:0:0:0:ffff:")) return ipFromBytes(bytes.subarray(12));
  // The longest run of two or more zero groups becomes "::".
  for (let zeros = 8; zeros >= 2; zeros--) {
    const run = new RegExp(`(?:^|:)0(?::0){${zeros - 1}}(?::|$)`);
    if (run.test(full)) return full.replace(run, "::");
  }
  return full;
}
