import { toNanoseconds } from "../../codec/duration.js";
import { defaultTenant } from "../../input/definitions.js";
import { isRecord } from "../../input/document.js";
import {
  boolean,
  duration,
  type Fields,
  ignored,
  integer,
  list,
  map,
  object,
  type Reader,
  refuse,
  text,
  unsupported,
} from "../../input/shape.js";
import type { Uint64 } from "../../rpc/types.js";

/** Readers for the request bodies that go on to the servers. They give Go's field names, in Go's case. */

type Shape = Record<string, Reader<unknown>>;

/** Keys match in any case, and an unknown one is refused. */
export function struct<S extends Shape>(shape: S): Reader<Fields<S>> {
  const goNames = new Map(Object.keys(shape).map((name) => [name.toLowerCase(), name]));
  const read = object(Object.fromEntries([...goNames].map(([lower, name]) => [lower, shape[name]!])));
  return (value, at) => {
    const fields = Object.entries(read(value, at)).map(([lower, field]) => [goNames.get(lower), field]);
    return Object.fromEntries(fields) as Fields<S>;
  };
}

/** Ignores unknown keys. Consul does so for these bodies, and some clients rely on it. */
export function lenientStruct<S extends Shape>(shape: S): Reader<Fields<S>> {
  const known = new Set(Object.keys(shape).map((name) => name.toLowerCase()));
  const read = struct(shape);
  const knownOf = (value: object): object =>
    Object.fromEntries(Object.entries(value).filter(([key]) => known.has(key.toLowerCase())));
  return (value, at) => read(isRecord(value) ? knownOf(value) : value, at);
}

export const whole = integer();
export const texts = list(text);
export const textMap = map(text);
export const tenant = { Namespace: defaultTenant, Partition: defaultTenant };

export const uint64: Reader<Uint64> = (value, at) => {
  if (typeof value !== "bigint") return integer(0)(value, at);
  return value >= 0n && value < 2n ** 64n ? value : refuse(at, "must be from 0 to 2^64 - 1");
};

export const float: Reader<number> = (value, at) =>
  Number.isFinite(value) ? (value as number) : refuse(at, "expected a number");

export const base64Bytes: Reader<Buffer> = (value, at) => {
  const encoded = text(value, at).replace(/[\r\n]/g, "");
  if (encoded.length % 4 !== 0 || !/^[A-Za-z\d+/]*={0,2}$/.test(encoded)) refuse(at, "expected base64");
  return Buffer.from(encoded, "base64");
};

export const nanoseconds: Reader<bigint> = (value, at) => {
  const ms = duration(value, at);
  return Math.abs(ms) < 2 ** 63 / 1e6 ? toNanoseconds(ms) : refuse(at, "is longer than 292 years");
};

const noPeering = unsupported("cluster peering is not supported");
const indexes = { CreateIndex: uint64, ModifyIndex: uint64 };
const locality = struct({ Region: text, Zone: text });

/** The mesh is out of scope, but clients send back what they have read, which holds these fields empty. */
const noMesh = unsupported("service mesh (Connect) entries must be registered at a server");

export const nodeFields = {
  ID: text,
  Node: text,
  Address: text,
  Datacenter: text,
  TaggedAddresses: textMap,
  Locality: locality,
  PeerName: noPeering,
  ...tenant,
  ...indexes,
};

export const catalogService = struct({
  ID: text,
  Service: text,
  Tags: texts,
  Address: text,
  TaggedAddresses: map(struct({ Address: text, Port: whole })),
  Meta: textMap,
  Port: whole,
  SocketPath: text,
  Weights: struct({ Passing: whole, Warning: whole }),
  EnableTagOverride: boolean,
  Locality: locality,
  Kind: noMesh,
  Proxy: noMesh,
  Connect: noMesh,
  PeerName: noPeering,
  Datacenter: ignored,
  ContentHash: ignored,
  ...tenant,
  ...indexes,
});

const checkDefinition = lenientStruct({
  HTTP: text,
  Header: map(texts),
  Method: text,
  Body: text,
  DisableRedirects: boolean,
  TLSServerName: text,
  TLSSkipVerify: boolean,
  TCP: text,
  TCPUseTLS: boolean,
  UDP: text,
  H2PING: text,
  H2PingUseTLS: boolean,
  GRPC: text,
  GRPCUseTLS: boolean,
  OSService: text,
  ScriptArgs: texts,
  DockerContainerID: text,
  Shell: text,
  AliasNode: text,
  AliasService: text,
  OutputMaxSize: integer(0),
  Interval: nanoseconds,
  Timeout: nanoseconds,
  TTL: nanoseconds,
  DeregisterCriticalServiceAfter: nanoseconds,
});

export const catalogCheck = struct({
  Node: text,
  CheckID: text,
  Name: text,
  Status: text,
  Notes: text,
  Output: text,
  ServiceID: text,
  ServiceName: text,
  ServiceTags: texts,
  Type: text,
  Interval: text,
  Timeout: text,
  ExposedPort: whole,
  Definition: checkDefinition,
  PeerName: noPeering,
  ...tenant,
  ...indexes,
});
