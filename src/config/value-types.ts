// How a config file gives each type of value.
import type { ServiceDefinition } from "../catalog/definitions.js";
import { CONSUL_SERVICE } from "../catalog/entries.js";
import { checkDefinition, serviceDefinition } from "../input/definitions.js";
import { gossipKey, keyFile, token, tokenFile } from "../input/secrets.js";
import {
  type At,
  blocks,
  boolean,
  duration,
  integer,
  list,
  map,
  number,
  oneOf,
  parsed,
  type Reader,
  refuse,
  text,
} from "../input/shape.js";
import type { ValueTypes } from "../options/declaration.js";
import { parseNetwork } from "../runtime/network.js";
import { readTextFile } from "../runtime/text-file.js";
import { advertised, ipList, ipsOrSockets, joinEntries, oneIp, peers, unlessUnmatched } from "./addresses.js";
import { cipherSuites } from "./cipher-suites.js";
import { withOrigin } from "./origins.js";
import { watch } from "./watches.js";

/** `read` checks what one source gives. `finish` makes the option's value once all the sources are merged. */
export interface ValueType<Value, Given = never> {
  read: Reader<unknown>;
  finish(merged: Given): Value | undefined | Promise<Value | undefined>;
}

function finished<Given, Value>(
  read: Reader<Given>,
  finish: ValueType<Value, Given>["finish"],
): ValueType<Value> {
  return { read, finish };
}

function plain<Value>(read: Reader<Value>): ValueType<Value> {
  return finished(read, (value) => value);
}

/** "" and 0 mean the default. They are dropped only after the merge, so that a later source can undo an earlier. */
function unlessZero<Value>(read: Reader<Value>): ValueType<Value> {
  return finished(read, (value) => value || undefined);
}

/** A string that is worked out only if no later source overrides it: it may name a file or an interface. */
function deferred<Value>(
  resolve: (given: string, at: At) => Value | Promise<Value | undefined>,
): Reader<() => Promise<Value | undefined>> {
  return (value, at) => {
    const given = text(value, at);
    return async () => (given.trim() ? resolve(given, at) : undefined);
  };
}

/** One of the names in `meanings`, or "" for the default, as templated configs often have it. */
function choice<const Value extends string>(meanings: Record<string, Value>): ValueType<Value> {
  const name = oneOf(...Object.keys(meanings));
  return finished(
    (value, at) => (value === "" ? "" : name(value, at)),
    (given) => meanings[given],
  );
}

function ifPositive(read: Reader<number>): ValueType<number> {
  return finished(read, (value) => (value > 0 ? value : undefined));
}

function lazy<Value>(
  resolve: (given: string, at: At) => Value | Promise<Value | undefined>,
): ValueType<Value> {
  return finished(deferred(resolve), (workOut) => workOut());
}

/** A list whose entries may each give several addresses. */
function addressList(resolve: (given: string, at: At) => Promise<string[]>): ValueType<string[]> {
  return finished(list(deferred(resolve)), async (entries) => {
    const resolved = await Promise.all(entries.map((workOut) => workOut()));
    return resolved.flatMap((addresses) => addresses ?? []);
  });
}

const interval: Reader<number> = (value, at) => {
  const ms = duration(value, at);
  return ms < 0 ? refuse(at, "must not be negative") : ms;
};

const network = parsed((cidr) => {
  parseNetwork(cidr);
  return cidr.includes("/") ? cidr : `${cidr}/${cidr.includes(":") ? 128 : 32}`;
});

const fileMode: Reader<number | undefined> = (value, at) => {
  const digits = text(value, at);
  if (!/^(0?[0-7]{3})?$/.test(digits)) refuse(at, 'expected octal permissions, such as "0660"');
  return digits ? parseInt(digits, 8) : undefined;
};

const numericId: Reader<number | undefined> = (value, at) => {
  const digits = text(value, at);
  if (!/^\d{0,10}$/.test(digits)) refuse(at, 'expected a numeric ID, such as "1000"');
  return digits ? Number(digits) : undefined;
};

const accountId = parsed((name) => {
  const accounts = readTextFile("/etc/passwd").split("\n");
  const account = accounts.find((line) => line.startsWith(`${name}:`));
  return account === undefined ? undefined : Number(account.split(":")[2]);
});

const userId: Reader<number | undefined> = (value, at) => {
  if (/^\d*$/.test(text(value, at))) return numericId(value, at);
  return accountId(value, at) ?? refuse(at, "there is no such user");
};

/** Many client configs have a service named "consul". That entry is the servers' own, so it is left out. */
const ownService: Reader<ServiceDefinition[]> = (value, at) => {
  const service = withOrigin(serviceDefinition)(value, at);
  if ((service.id ?? service.name) !== CONSUL_SERVICE) return [service];
  at.ignored?.add(`the service "${CONSUL_SERVICE}"`);
  return [];
};

// A minimum below 1.2 is raised to it. Every Consul speaks 1.2.
const TLS_VERSIONS = {
  TLS_AUTO: "TLSv1.2",
  TLSv1_0: "TLSv1.2",
  TLSv1_1: "TLSv1.2",
  TLSv1_2: "TLSv1.2",
  TLSv1_3: "TLSv1.3",
  tls10: "TLSv1.2",
  tls11: "TLSv1.2",
  tls12: "TLSv1.2",
  tls13: "TLSv1.3",
} as const;

const SHARED_TYPES: { [Type in keyof ValueTypes]: ValueType<ValueTypes[Type]> } = {
  boolean: plain(boolean),
  name: finished(text, (name) => name.trim() || undefined),
  domain: finished(text, (name) => name.trim().toLowerCase().replace(/\.$/, "") || undefined),
  path: unlessZero(text),
  texts: plain(list(text)),
  textMap: plain(map(text)),
  // Consul takes -1, as in `retry_max = -1`, for no limit.
  count: finished(
    (value, at) => (value === -1 ? -1 : integer(0)(value, at)),
    (count) => (count < 0 ? undefined : count),
  ),
  positive: plain(integer(1)),
  limit: ifPositive(integer()),
  rate: ifPositive(number),
  port: plain(integer(0, 65535)),
  duration: plain(interval),
  period: unlessZero(interval),
  timeout: ifPositive(duration),
  durationMap: plain(map(interval)),
  ip: lazy(oneIp),
  ips: plain(list(text)),
  advertised: lazy(unlessUnmatched(advertised)),
  advertisedIp: lazy(unlessUnmatched(oneIp)),
  peers: addressList(peers),
  joinEntries: addressList(joinEntries),
  networks: finished(list(network), (networks) => (networks.length > 0 ? networks : undefined)),
  gossipKeys: finished(gossipKey, (key) => (key ? [key] : undefined)),
  keyFile: lazy(keyFile),
  token: unlessZero(token),
  tokenFile: lazy(tokenFile),
  tlsVersion: choice(TLS_VERSIONS),
  ciphers: unlessZero(cipherSuites),
  downPolicy: choice({
    "extend-cache": "extend-cache",
    "async-cache": "extend-cache",
    deny: "deny",
    allow: "allow",
  }),
  aclPolicy: choice({ allow: "allow", deny: "deny" }),
  recursorStrategy: choice({ sequential: "sequential", random: "random" }),
  localScripts: finished(boolean, (isOn) => (isOn ? "local" : undefined)),
  services: plain((value, at) => blocks(ownService)(value, at).flat()),
  checks: plain(blocks(withOrigin(checkDefinition))),
};

const LOG_LEVELS = {
  trace: "debug",
  debug: "debug",
  info: "info",
  warn: "warn",
  error: "error",
  err: "error",
} as const;

export const CONFIG_TYPES = {
  ...SHARED_TYPES,
  keyList: plain(list(gossipKey)),
  ipList: lazy(ipList),
  ipsOrSockets: lazy(ipsOrSockets),
  /** A negative port is off. */
  listenPort: plain(integer(undefined, 65535)),
  fileMode: plain(fileMode),
  userId: plain(userId),
  groupId: plain(numericId),
  logLevel: choice(LOG_LEVELS),
  filesToKeep: plain(integer(-1)),
  watches: plain(blocks(watch)),
};

export type ConfigType = keyof typeof CONFIG_TYPES;
export type ValueOf<Type extends ConfigType> =
  (typeof CONFIG_TYPES)[Type] extends ValueType<infer Value> ? Value : never;
