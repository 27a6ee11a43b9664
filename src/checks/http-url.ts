// URLs as Go's net/url reads them. The WHATWG parser refuses hosts that Consul's users write, such as `::1:8080`,
// `:8080` and `web.1`, and rewrites paths that Go sends as they are.
import { type Endpoint, ipFamily } from "../runtime/address.js";
import { TsagentError } from "../runtime/errors.js";

const URL_PARTS = /^([a-z][a-z\d+.-]*):\/\/(?:([^/?#]*)@)?([^/?#]*)([^#]*)/i;
const HOST_AND_PORT = /^(?:\[(.*)\]|(.*?))(?::(\d*))?$/s;

export interface CheckUrl extends Endpoint {
  readonly secure: boolean;
  /** The value of the Host header. */
  readonly authority: string;
  /** With the query, in printable ASCII. */
  readonly path: string;
  /** `user:password`, decoded. */
  readonly credentials?: string;
}

export function parseCheckUrl(text: string): CheckUrl {
  const invalid = (): TsagentError => new TsagentError("INVALID_ARGUMENT", "Invalid URL");
  const [, scheme, userInfo, hostPort = "", rest = ""] = URL_PARTS.exec(text.trim()) ?? [];
  if (!scheme || !hostPort) throw invalid();
  if (!/^https?$/i.test(scheme))
    throw new TsagentError("UNSUPPORTED", `unsupported protocol scheme "${scheme}"`);
  const secure = scheme.toLowerCase() === "https";
  const defaultPort = secure ? 443 : 80;

  const [, bracketed, plain, portText] = HOST_AND_PORT.exec(hostPort)!;
  const host = bracketed?.replace("%25", "%") ?? toAscii(plain || "127.0.0.1");
  const port = portText ? Number(portText) : defaultPort;
  const isIpv6 = ipFamily(host) === 6;
  if (!(isIpv6 || /^[\w.-]+$/.test(host)) || port < 1 || port > 65535) throw invalid();
  const shownHost = isIpv6 ? `[${host.replace(/%.*/, "")}]` : host;
  return {
    secure,
    host,
    port,
    authority: port === defaultPort ? shownHost : `${shownHost}:${port}`,
    path: escapePath(rest.startsWith("/") ? rest : `/${rest}`),
    credentials: userInfo ? decodeCredentials(userInfo) : undefined,
  };
}

/** Where a redirect's Location header leads. */
export function resolveLocation(from: CheckUrl, location: string): CheckUrl {
  if (location.startsWith("//")) return parseCheckUrl(`${from.secure ? "https" : "http"}:${location}`);
  if (isAbsolute(location)) return parseCheckUrl(location);
  const { pathname, search } = new URL(location, `http://host${from.path}`);
  return { ...from, path: pathname + search };
}

export function isAbsolute(location: string): boolean {
  return /^[a-z][a-z\d+.-]*:/i.test(location);
}

/** A check's output is readable throughout the cluster, so it must not show the password. */
export function withoutPassword(url: string): string {
  try {
    parseCheckUrl(url);
    return url.replace(/^([^/]*\/\/[^/:]*:)[^/?#]*@/, "$1***@");
  } catch {
    // A `/`, `?` or `#` in the password may be what makes the URL invalid, so hide all up to the last `@`.
    return url.replace(/^((?:[^/]*\/\/)?[^/:]*:).*@/s, "$1***@");
  }
}

function toAscii(host: string): string {
  return /[^ -~]/.test(host) ? process.getBuiltinModule("node:url").domainToASCII(host) : host.toLowerCase();
}

function escapePath(path: string): string {
  return path.replace(/[^!-~]+|["<>]/g, (run) =>
    Buffer.from(run).toString("hex").toUpperCase().replace(/../g, "%$&"),
  );
}

function decodeCredentials(userInfo: string): string {
  const pair = userInfo.includes(":") ? userInfo : `${userInfo}:`;
  return process.getBuiltinModule("node:querystring").unescape(pair);
}
