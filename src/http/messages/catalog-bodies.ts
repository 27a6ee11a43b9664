// Nodes, services and checks, as `catalog/register` and transactions take them.
import { boolean, type Fields, ignored, integer, list, map, type Reader, text } from "../../input/shape.js";
import {
  indexes,
  lenientStruct,
  nanoseconds,
  opaque,
  type Shape,
  struct,
  tenant,
  textMap,
  texts,
  whole,
} from "./bodies.js";

const locality = struct({ Region: text, Zone: text });

/** The mesh's keys may also be in snake case, as config files have them. */
function meshStruct<S extends Shape>(shape: S): Reader<Fields<S>> {
  const snakeCase = (name: string): string =>
    name.replace(/(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])/g, "_").toLowerCase();
  return struct(
    shape,
    Object.fromEntries(Object.keys(shape).map((name) => [snakeCase(name), name.toLowerCase()])),
  );
}

const meshGateway = struct({ Mode: text });

const upstream = meshStruct({
  DestinationType: text,
  DestinationNamespace: text,
  DestinationPartition: text,
  DestinationPeer: text,
  DestinationName: text,
  Datacenter: text,
  LocalBindAddress: text,
  LocalBindPort: whole,
  LocalBindSocketPath: text,
  LocalBindSocketMode: text,
  Config: opaque,
  MeshGateway: meshGateway,
  CentrallyConfigured: boolean,
});

const exposedPath = meshStruct({
  ListenerPort: whole,
  Path: text,
  LocalPathPort: whole,
  Protocol: text,
  ParsedFromCheck: boolean,
});

/** We run no proxy. These describe one that runs elsewhere, and the servers judge them. */
const proxy = meshStruct({
  DestinationServiceName: text,
  DestinationServiceID: text,
  LocalServiceAddress: text,
  LocalServicePort: whole,
  LocalServiceSocketPath: text,
  Mode: text,
  Config: opaque,
  Upstreams: list(upstream),
  MeshGateway: meshGateway,
  Expose: struct({ Checks: boolean, Paths: list(exposedPath) }),
  TransparentProxy: meshStruct({ OutboundListenerPort: whole, DialedDirectly: boolean }),
  EnvoyExtensions: list(
    struct({ Name: text, Required: boolean, Arguments: opaque, ConsulVersion: text, EnvoyVersion: text }),
  ),
  AccessLogs: meshStruct({
    Enabled: boolean,
    DisableListenerLogs: boolean,
    Type: text,
    Path: text,
    JSONFormat: text,
    TextFormat: text,
  }),
});

const connect = meshStruct({
  Native: boolean,
  // Only an agent starts a sidecar. The catalog does nothing with this.
  SidecarService: ignored,
  PeerMeta: struct({ SNI: texts, SpiffeID: texts, Protocol: text }),
});

export const nodeFields = {
  ID: text,
  Node: text,
  Address: text,
  Datacenter: text,
  TaggedAddresses: textMap,
  Locality: locality,
  PeerName: text,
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
  Ports: list(struct({ Name: text, Port: whole, Default: boolean })),
  SocketPath: text,
  Weights: struct({ Passing: whole, Warning: whole }),
  EnableTagOverride: boolean,
  Locality: locality,
  Kind: text,
  Proxy: proxy,
  Connect: connect,
  PeerName: text,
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
  PeerName: text,
  ...tenant,
  ...indexes,
});
