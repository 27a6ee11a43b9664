import { isIP } from "node:net";
import { resolve } from "node:path";
import type { TokenSet } from "../../acl/tokens.js";
import { defined, isRecord } from "../../input/document.js";
import { gossipKey, keyFile, token, tokenFile } from "../../input/secrets.js";
import { type At, boolean, integer, list, map, oneOf, type Reader, refuse, text } from "../../input/shape.js";
import type { DnsOptions } from "../../dns/options.js";
import type { HttpOptions } from "../../http/options.js";
import type { TlsSettings } from "../../rpc/tls/settings.js";
import { LOG_LEVELS, type Setup } from "../protocol.js";
import type { Logger } from "../types/options.js";
import { fields, milliseconds, name, positiveMilliseconds, setting, switchable } from "./readers.js";

const LOOPBACK = "127.0.0.1";
const HTTP_PORT = 8500;
const DNS_PORT = 8600;

/** Tokens as functions, because each reload reads the files again. */
export type TokenSources = Partial<Record<keyof TokenSet, () => string>>;

export interface ReadOptions {
  setup: Setup;
  tokens: TokenSources;
  inline: boolean;
  logger: Logger | undefined;
}

const port = integer(0, 65535);
const texts = list(text);
const ip: Reader<string> = (value, at) =>
  isIP(text(value, at)) ? (value as string) : refuse(at, "expected an IP");
/** Made absolute, because a reload or a new worker may come after the application has changed its directory. */
const file: Reader<string> = (value, at) => resolve(name(value, at));
const fileField = fields({ file });
const pathIn = (value: unknown, at: At): string =>
  fileField(value, at).file ?? refuse(at, "expected a string or { file }");

const tokenSource: Reader<() => string> = (value, at) => {
  if (isRecord(value)) {
    const path = pathIn(value, at);
    return () => tokenFile(path, at).value;
  }
  const secret = token(value, at);
  return () => secret;
};

const tokenSources = fields({
  default: tokenSource,
  agent: tokenSource,
  registration: tokenSource,
  recovery: tokenSource,
});

const gossipKeys: Reader<string[]> = (value, at) => {
  if (isRecord(value)) return keyFile(pathIn(value, at), at).value;
  return (Array.isArray(value) ? list(gossipKey)(value, at) : [gossipKey(value, at)]).filter(Boolean);
};

const CERTIFICATE_FILES = {
  caFile: file,
  caPath: file,
  certFile: file,
  keyFile: file,
  minVersion: oneOf("TLSv1.2", "TLSv1.3"),
};

const tlsFields = fields({
  ...CERTIFICATE_FILES,
  verifyOutgoing: boolean,
  verifyServerHostname: boolean,
  autoEncrypt: switchable(fields({ dnsSans: texts, ipSans: list(ip) })),
});
const tls: Reader<TlsSettings> = (value, at) => {
  const given = tlsFields(value, at);
  // Asking for verification makes the core refuse a block that has no CA, where it would speak plaintext.
  return (given.caFile ?? given.caPath) ? given : { verifyOutgoing: true, ...given };
};

const httpFields = fields({
  host: ip,
  port,
  path: name,
  tls: fields({ ...CERTIFICATE_FILES, verifyIncoming: boolean }),
});
const http: Reader<HttpOptions> = (value, at) => {
  const { host, port, path, tls } = httpFields(value, at);
  if (path && (host ?? port) !== undefined) refuse(at, "give a path, or a host and a port, but not both");
  const place = path ? { path } : { host: host ?? LOOPBACK, port: port ?? HTTP_PORT };
  return { listeners: [{ ...place, secure: tls !== undefined }], tls };
};

const dnsFields = fields({ host: ip, port, recursors: texts, onlyPassing: boolean });
const dns: Reader<DnsOptions> = (value, at) => {
  const { host = LOOPBACK, port = DNS_PORT, ...settings } = dnsFields(value, at);
  return { listen: [{ host, port }], ...settings };
};

const logger: Reader<Logger> = (value, at) =>
  LOG_LEVELS.every((level) => typeof (value as Logger | null)?.[level] === "function")
    ? (value as Logger)
    : refuse(at, `expected an object with the methods ${LOG_LEVELS.join(", ")}`);

const agentFields = fields({
  join: (value, at) => (typeof value === "string" ? [name(value, at)] : list(name)(value, at)),
  node: name,
  nodeId: text,
  nodeMeta: map(text),
  datacenter: name,
  domain: name,
  dataDir: file,
  bind: ip,
  port,
  advertise: name,
  retryInterval: positiveMilliseconds,
  advertiseReconnectTimeout: positiveMilliseconds,
  gossipLan: fields({
    probeInterval: positiveMilliseconds,
    probeTimeout: positiveMilliseconds,
    gossipInterval: positiveMilliseconds,
    gossipNodes: integer(1),
    retransmitMult: integer(1),
    suspicionMult: integer(1),
  }),
  encrypt: gossipKeys,
  encryptVerifyIncoming: boolean,
  encryptVerifyOutgoing: boolean,
  tls,
  acl: fields({
    tokens: tokenSources,
    enabled: boolean,
    tokenTtl: milliseconds,
    downPolicy: oneOf("extend-cache", "deny", "allow"),
  }),
  enableLocalScriptChecks: boolean,
  enableAgentTlsForChecks: boolean,
  checkUpdateInterval: milliseconds,
  useStreamingBackend: boolean,
  http: switchable(http),
  dns: switchable(dns),
  inline: boolean,
  logger,
  logLevel: oneOf(...LOG_LEVELS),
});

export const reloadOptions = fields({ tokens: tokenSources, nodeMeta: map(text) });

export function readTokens(sources: TokenSources): TokenSet {
  return Object.fromEntries(Object.entries(sources).map(([kind, read]) => [kind, read()]));
}

function tokenFromEnvironment(): () => string {
  const { CONSUL_HTTP_TOKEN: secret = "", CONSUL_HTTP_TOKEN_FILE: file } = process.env;
  return file
    ? tokenSource({ file }, setting("CONSUL_HTTP_TOKEN_FILE"))
    : tokenSource(secret, setting("CONSUL_HTTP_TOKEN"));
}

/** Throws INVALID_CONFIG. The agent's core judges the values that it knows more about. */
export function readOptions(options: unknown): ReadOptions {
  const {
    http,
    dns,
    inline = false,
    logger,
    logLevel = "info",
    ...rest
  } = agentFields(options, setting("options"));
  const {
    acl: { tokens: givenTokens, tokenTtl, ...acl } = {},
    gossipLan: { probeInterval, probeTimeout, gossipInterval, ...gossipCounts } = {},
    retryInterval,
    advertiseReconnectTimeout,
    enableLocalScriptChecks,
    enableAgentTlsForChecks,
    checkUpdateInterval,
    ...sameNames
  } = rest;
  const tokens = { ...givenTokens, default: givenTokens?.default ?? tokenFromEnvironment() };
  const agent = defined({
    ...sameNames,
    acl: defined({ ...acl, tokenTtlMs: tokenTtl, tokens: readTokens(tokens) }),
    gossip: defined({
      ...gossipCounts,
      probeIntervalMs: probeInterval,
      probeTimeoutMs: probeTimeout,
      gossipIntervalMs: gossipInterval,
    }),
    retryIntervalMs: retryInterval,
    advertiseReconnectTimeoutMs: advertiseReconnectTimeout,
    scriptChecks: enableLocalScriptChecks ? ("local" as const) : undefined,
    agentTlsForChecks: enableAgentTlsForChecks,
    checkUpdateIntervalMs: checkUpdateInterval,
  });
  return { setup: { agent, http, dns, logLevel: logger && logLevel }, tokens, inline, logger };
}
