/**
 * The Go structs that we read, under Go's field names. Replies are not validated field by field, and newer
 * servers add fields. A nil slice, map or pointer arrives as null, and servers mix nil and empty freely.
 */

/** A BigInt only above 2^53. `<` and `>` work across the two; `===` is safe between decoded values. */
export type Uint64 = number | bigint;
export type Nanoseconds = number | bigint;
/** The 15 bytes of Go's `time.Time`. */
export type GoTime = Buffer;

export interface QueryMeta {
  Index: Uint64;
  LastContact: Nanoseconds;
  KnownLeader: boolean;
  ConsistencyLevel?: string;
  ResultsFilteredByACLs?: boolean;
}

export interface RaftIndex {
  CreateIndex: Uint64;
  ModifyIndex: Uint64;
}

export interface Locality {
  Region?: string;
  Zone?: string;
}

/** An optional field of these structs is one that older servers lack. */
export interface Node extends RaftIndex {
  ID: string;
  Node: string;
  Address: string;
  Datacenter: string;
  TaggedAddresses: Record<string, string> | null;
  Meta: Record<string, string> | null;
  Partition?: string;
  PeerName?: string;
  Locality?: Locality | null;
}

export interface ServiceAddress {
  Address: string;
  Port: number;
}

export interface Weights {
  Passing: number;
  Warning: number;
}

/** One of a service's named ports, since Consul 1.22. Such a service's own `Port` may be 0. */
export interface NamedPort {
  Name: string;
  Port: number;
  Default: boolean;
}

export interface NodeService extends RaftIndex {
  Kind: string;
  ID: string;
  Service: string;
  Tags: string[] | null;
  Address: string;
  TaggedAddresses?: Record<string, ServiceAddress> | null;
  Meta: Record<string, string> | null;
  Port: number;
  Ports?: NamedPort[] | null;
  SocketPath?: string;
  Locality?: Locality | null;
  PeerName?: string;
  Weights: Weights | null;
  EnableTagOverride: boolean;
  Proxy?: Record<string, unknown>;
  Connect?: Record<string, unknown>;
}

/** A node and one of its services in one flat row, as `Catalog.ServiceNodes` gives them. */
export interface ServiceNode extends RaftIndex {
  ID: string;
  Node: string;
  Address: string;
  Datacenter: string;
  TaggedAddresses: Record<string, string> | null;
  NodeMeta: Record<string, string> | null;
  ServiceKind: string;
  ServiceID: string;
  ServiceName: string;
  ServiceTags: string[] | null;
  ServiceAddress: string;
  ServiceTaggedAddresses?: Record<string, ServiceAddress> | null;
  ServiceWeights: Weights;
  ServiceMeta: Record<string, string> | null;
  ServicePort: number;
  ServicePorts?: NamedPort[] | null;
  ServiceSocketPath?: string;
  ServiceLocality?: Locality | null;
  PeerName?: string;
  ServiceEnableTagOverride: boolean;
  ServiceProxy?: Record<string, unknown>;
  ServiceConnect?: Record<string, unknown>;
}

export interface HealthCheck extends RaftIndex {
  Node: string;
  CheckID: string;
  Name: string;
  /** The servers store any text here. */
  Status: string;
  Notes: string;
  Output: string;
  ServiceID: string;
  ServiceName: string;
  ServiceTags: string[] | null;
  Type: string;
  Interval?: string;
  Timeout?: string;
  ExposedPort?: number;
  PeerName?: string;
  /** Its durations are nanoseconds. */
  Definition: Record<string, unknown> | null;
}

/** Go's `CheckServiceNode`. */
export interface ServiceHealth {
  Node: Node;
  Service: NodeService;
  Checks: HealthCheck[] | null;
}

/** Go's `DirEntry`. */
export interface KvEntry extends RaftIndex {
  Key: string;
  Value: Buffer | null;
  Flags: Uint64;
  LockIndex: Uint64;
  Session?: string;
}

export interface Session extends RaftIndex {
  ID: string;
  Name: string;
  Node: string;
  LockDelay: Nanoseconds;
  Behavior: string;
  /** A Go duration such as "30s", or empty. */
  TTL: string;
  Checks?: string[] | null;
  NodeChecks: string[] | null;
  ServiceChecks: { ID: string; Namespace: string }[] | null;
}

export interface Coordinate {
  Vec: number[];
  Error: number;
  Adjustment: number;
  Height: number;
}

export interface NodeCoordinate {
  Node: string;
  Segment: string;
  Coord: Coordinate;
}

/** A transaction that failed is a call that succeeded, with `Errors` set. */
export interface TxnReply {
  Results:
    | { KV?: KvEntry | null; Node?: Node | null; Service?: NodeService | null; Check?: HealthCheck | null }[]
    | null;
  Errors: { OpIndex: number; What: string }[] | null;
}

export interface PreparedQueryResult extends QueryMeta {
  Service: string;
  Nodes: ServiceHealth[] | null;
  DNS: { TTL: string };
  Datacenter: string;
  Failovers: number;
}

export interface AclToken extends RaftIndex {
  AccessorID: string;
  SecretID: string;
  Description: string;
  Policies: { ID: string; Name: string }[] | null;
  Roles: { ID: string; Name: string }[] | null;
  Local: boolean;
  AuthMethod: string;
  CreateTime: GoTime;
  ExpirationTime: GoTime | null;
  Hash: Buffer | null;
}

export interface AclRole extends RaftIndex {
  ID: string;
  Policies: { ID: string; Name: string }[] | null;
}

export interface AclPolicy extends RaftIndex {
  ID: string;
}

export interface AclQuestion {
  Resource: string;
  Segment: string;
  Access: string;
}

export interface AclAnswer extends AclQuestion {
  Allow: boolean;
}

export interface KeyringResponse {
  WAN: boolean;
  Datacenter: string;
  Segment: string;
  Messages: Record<string, string> | null;
  Keys: Record<string, number> | null;
  PrimaryKeys?: Record<string, number> | null;
  NumNodes: number;
  Error: string;
}

export interface CaRoots extends QueryMeta {
  ActiveRootID: string;
  TrustDomain: string;
  Roots: { ID: string; RootCert: string; IntermediateCerts: string[] | null; Active: boolean }[] | null;
}

export interface SignedCertificate {
  IssuedCert: { CertPEM: string };
  ConnectCARoots: CaRoots;
  ManualCARoots: string[] | null;
  VerifyServerHostname: boolean;
}
