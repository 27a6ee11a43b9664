import { isIP } from "node:net";
import { resolve } from "node:path";
import type { AclOptions, AgentOptions } from "../../agent/options.js";
import type { HttpOptions } from "../../http/options.js";
import { isRecord, mergeSettings, nest } from "../../input/document.js";
import { gossipKey, keyFile, token, tokenFile, tokenVariable, withFileSecrets } from "../../input/secrets.js";
import {
  type At,
  boolean,
  type Fields,
  integer,
  list,
  map,
  oneOf,
  type Reader,
  refuse,
  text,
} from "../../input/shape.js";
import type { ValueTypes } from "../../options/declaration.js";
import type { TlsSettings } from "../../rpc/tls/settings.js";
import { LOG_LEVELS, type Setup } from "../protocol.js";
import type { Logger } from "../types/options.js";
import { DECLARED_OPTIONS, type LibraryRow } from "./declared-options.js";
import { dotted, fields, milliseconds, name, positiveMilliseconds, setting } from "./readers.js";

const LOOPBACK = "127.0.0.1";
const HTTP_PORT = 8500;
const DNS_PORT = 8600;

export interface ReadOptions {
  setup: Setup;
  inline: boolean;
  logger: Logger | undefined;
}

const port = integer(0, 65535);
const ip: Reader<string> = (value, at) =>
  isIP(text(value, at)) ? (value as string) : refuse(at, "expected an IP");

function oneOrMore(item: Reader<string>): Reader<string[]> {
  return (value, at) => (Array.isArray(value) ? list(item)(value, at) : [item(value, at)]).filter(Boolean);
}

/** How an application gives each type of value. */
const READERS: { [Type in LibraryRow["type"]]: Reader<ValueTypes[Type] | undefined> } = {
  boolean,
  name,
  domain: name,
  // Made absolute, because a reload or a new worker may come after the application has changed its directory.
  path: (value, at) => resolve(name(value, at)),
  texts: list(text),
  textMap: map(text),
  count: integer(0),
  positive: integer(1),
  port,
  duration: milliseconds,
  period: positiveMilliseconds,
  ip,
  ips: list(ip),
  advertised: name,
  advertisedIp: ip,
  peers: oneOrMore(name),
  joinEntries: oneOrMore(name),
  networks: list(text),
  gossipKeys: oneOrMore(gossipKey),
  keyFile,
  token,
  tokenFile,
  tlsVersion: oneOf("TLSv1.2", "TLSv1.3"),
  downPolicy: oneOf("extend-cache", "deny", "allow"),
  localScripts: (value, at) => (boolean(value, at) ? "local" : undefined),
};

const logger: Reader<Logger> = (value, at) =>
  LOG_LEVELS.every((level) => typeof (value as Logger | null)?.[level] === "function")
    ? (value as Logger)
    : refuse(at, `expected an object with the methods ${LOG_LEVELS.join(", ")}`);

/** What only the library has. A boolean that shares its name with a group turns that on, with its defaults. */
export const OWN_OPTIONS = {
  "tls.autoEncrypt": boolean,
  http: boolean,
  "http.host": ip,
  "http.port": port,
  "http.path": name,
  dns: boolean,
  "dns.host": ip,
  "dns.port": port,
  inline: boolean,
  logger,
  logLevel: oneOf(...LOG_LEVELS),
};

/** By dotted name. A group that was given, such as `http: {}`, is `true`. */
type Given = Fields<typeof OWN_OPTIONS> & Record<string, unknown>;

const allOptions = dotted({
  ...Object.fromEntries(Object.entries(DECLARED_OPTIONS).map(([option, [type]]) => [option, READERS[type]])),
  ...OWN_OPTIONS,
});

/** Throws INVALID_CONFIG. The agent's core judges the values that it knows more about. */
export function readOptions(options: unknown, fallbackToken = tokenFromEnvironment): ReadOptions {
  const at = setting("options");
  const given: Given = allOptions(options, at);
  const { agent = {}, http, dns } = declaredValues(given, at);
  const { inline = false, logger, logLevel = "info" } = given;
  if (given.tls) agent.tls = serverTls(agent.tls, given);
  // So that the core refuses an empty group, and the agent does not run without the credentials that were meant.
  if (given.autoConfig) agent.autoConfig ??= {};
  if (given["acl.login"]) agent.acl = { login: {}, ...agent.acl };
  if (given["acl.tokens.default"] === undefined) agent.acl = mergeSettings(agent.acl ?? {}, fallbackToken());
  const listen = [{ host: given["dns.host"] ?? LOOPBACK, port: given["dns.port"] ?? DNS_PORT }];
  const setup = {
    agent: withFileSecrets(agent),
    http: given.http ? httpOptions(http, given) : undefined,
    dns: given.dns ? { ...dns, listen } : undefined,
    logLevel: logger && logLevel,
  };
  return { setup, inline, logger };
}

function declaredValues(given: Given, at: At): Partial<Setup> {
  let setup = {};
  for (const [option, [type, path]] of Object.entries(DECLARED_OPTIONS)) {
    const value = given[option];
    // A secret may be a group, whose one option is its file.
    if (value === true && type !== "boolean") {
      if (!given[`${option}.file`])
        refuse({ ...at, path: `${at.path}.${option}` }, "expected a string or { file }");
    } else if (value !== undefined) setup = mergeSettings(setup, nest(path, value));
  }
  return setup;
}

function serverTls(declared: TlsSettings | undefined, given: Given): TlsSettings {
  const tls = { ...declared };
  if (given["tls.autoEncrypt"]) tls.autoEncrypt ??= {};
  // Asking for verification makes the core refuse a block that has no CA, where it would speak plaintext.
  if (!tls.caFile && !tls.caPath) tls.verifyOutgoing ??= true;
  return tls;
}

function httpOptions(declared: HttpOptions | undefined, given: Given): HttpOptions {
  const { "http.host": host, "http.port": port, "http.path": path } = given;
  if (path && (host ?? port) !== undefined)
    refuse(setting("options.http"), "give a path, or a host and a port, but not both");
  const place = path ? { path } : { host: host ?? LOOPBACK, port: port ?? HTTP_PORT };
  return { ...declared, listeners: [{ ...place, secure: given["http.tls"] === true }] };
}

function tokenFromEnvironment(): AclOptions {
  const variable = tokenVariable();
  if (!variable) return {};
  const at = setting(variable.source);
  return variable.name === "token"
    ? { tokens: { default: token(variable.value, at) } }
    : { tokenFiles: { default: tokenFile(variable.value, at) } };
}

const fileField = fields({ file: tokenFile });
const secret: Reader<string | ValueTypes["tokenFile"]> = (value, at) =>
  isRecord(value)
    ? (fileField(value, at).file ?? refuse(at, "expected a string or { file }"))
    : token(value, at);

const reloadFields = fields({
  tokens: fields({ default: secret, agent: secret, registration: secret, recovery: secret, dns: secret }),
  nodeMeta: map(text),
});

/** Checks the argument of `reload`, and gives the function that applies it to the options then in use. */
export function readChanges(value: unknown): (options: AgentOptions) => AgentOptions {
  const { tokens: changed = {}, nodeMeta } = reloadFields(value, setting("changes"));
  return (options) => {
    const tokens: Record<string, string> = { ...options.acl?.tokens };
    const tokenFiles: Record<string, ValueTypes["tokenFile"]> = {};
    for (const [kind, { path }] of Object.entries(options.acl?.tokenFiles ?? {})) {
      if (!(kind in changed)) tokenFiles[kind] = tokenFile(path, setting(`options.acl.tokens.${kind}.file`));
    }
    for (const [kind, given] of Object.entries(changed)) {
      if (typeof given === "string") tokens[kind] = given;
      else tokenFiles[kind] = given;
    }
    const { acl } = withFileSecrets({ acl: { ...options.acl, tokens, tokenFiles } });
    return { ...options, acl, nodeMeta: nodeMeta ?? options.nodeMeta };
  };
}
