import type { ByteFields } from "../codec/msgpack.js";
import type * as Go from "./types.js";

/** How a method is called unless the caller says otherwise. */
export interface MethodTraits<Reply = unknown> {
  /** Whether it may be sent again when we cannot tell if a server carried it out. */
  readonly idempotent: boolean;
  readonly byteFields?: ByteFields;
  /** Never set: it only carries the type. */
  readonly reply?: Reply;
}

const repeatable = <Reply>(byteFields?: ByteFields): MethodTraits<Reply> => ({
  idempotent: true,
  byteFields,
});
const once = <Reply>(byteFields?: ByteFields): MethodTraits<Reply> => ({ idempotent: false, byteFields });

/** The reply to a read: its data under one field, beside the query's index. */
type Listed<Field extends string, Item> = Go.QueryMeta & Record<Field, Item[] | null>;
type Holding<Field extends string, Value> = Go.QueryMeta & Record<Field, Value | null>;
type Empty = Record<string, never>;
type Struct = Record<string, unknown>;

const KV_BYTES: ByteFields = { Entries: { Value: true } };
const TXN_BYTES: ByteFields = { Results: { KV: { Value: true } } };
const TOKEN_BYTES: ByteFields = { Hash: true, CreateTime: true, ExpirationTime: true };

const METHODS = {
  "Status.Ping": repeatable<Empty>(),
  "Status.Leader": repeatable<string>(),
  "Status.Peers": repeatable<string[] | null>(),

  // These two state an outcome, so a second copy changes nothing.
  "Catalog.Register": repeatable<Empty>(),
  "Catalog.Deregister": repeatable<Empty>(),
  "Catalog.ListDatacenters": repeatable<string[] | null>(),
  "Catalog.ListNodes": repeatable<Listed<"Nodes", Go.Node>>(),
  "Catalog.ListServices": repeatable<Holding<"Services", Record<string, string[] | null>>>(),
  "Catalog.ServiceNodes": repeatable<Listed<"ServiceNodes", Go.ServiceNode>>("rows"),
  "Catalog.NodeServices":
    repeatable<Holding<"NodeServices", { Node: Go.Node; Services: Record<string, Go.NodeService> | null }>>(),
  "Catalog.NodeServiceList":
    repeatable<Holding<"NodeServices", { Node: Go.Node | null; Services: Go.NodeService[] | null }>>(),

  "Health.NodeChecks": repeatable<Listed<"HealthChecks", Go.HealthCheck>>(),
  "Health.ServiceChecks": repeatable<Listed<"HealthChecks", Go.HealthCheck>>(),
  "Health.ChecksInState": repeatable<Listed<"HealthChecks", Go.HealthCheck>>(),
  "Health.ServiceNodes": repeatable<Listed<"Nodes", Go.ServiceHealth>>("rows"),

  "KVS.Get": repeatable<Listed<"Entries", Go.KvEntry>>(KV_BYTES),
  "KVS.List": repeatable<Listed<"Entries", Go.KvEntry>>(KV_BYTES),
  "KVS.ListKeys": repeatable<Listed<"Keys", string>>(),
  /** False after a successful set or delete: only cas, delete-cas, lock and unlock give it a meaning. */
  "KVS.Apply": once<boolean>(),
  "Txn.Read": repeatable<Go.TxnReply & Go.QueryMeta>(TXN_BYTES),
  "Txn.Apply": once<Go.TxnReply>(TXN_BYTES),

  "Session.Apply": once<string>(),
  "Session.Renew": repeatable<Listed<"Sessions", Go.Session>>(),
  "Session.Get": repeatable<Listed<"Sessions", Go.Session>>(),
  "Session.List": repeatable<Listed<"Sessions", Go.Session>>(),
  "Session.NodeSessions": repeatable<Listed<"Sessions", Go.Session>>(),

  "Coordinate.Update": repeatable<Empty>(),
  "Coordinate.Node": repeatable<Listed<"Coordinates", Go.NodeCoordinate>>(),
  "Coordinate.ListNodes": repeatable<Listed<"Coordinates", Go.NodeCoordinate>>(),
  "Coordinate.ListDatacenters": repeatable<
    { Datacenter: string; AreaID: string; Coordinates: Go.NodeCoordinate[] | null }[] | null
  >(),

  "PreparedQuery.Apply": once<string>(),
  "PreparedQuery.Get": repeatable<Listed<"Queries", Struct>>(),
  "PreparedQuery.List": repeatable<Listed<"Queries", Struct>>(),
  "PreparedQuery.Explain": repeatable<Holding<"Query", Struct>>(),
  "PreparedQuery.Execute": repeatable<Go.PreparedQueryResult>(),

  "Internal.EventFire": once<Go.QueryMeta>(),
  "Internal.KeyringOperation": once<Listed<"Responses", Go.KeyringResponse>>(),
  "Operator.RaftGetConfiguration": repeatable<{ Servers: Struct[] | null; Index: Go.Uint64 }>(),

  "ACL.Authorize": repeatable<Go.AclAnswer[] | null>(),
  "ACL.TokenRead": repeatable<Holding<"Token", Go.AclToken>>({ Token: TOKEN_BYTES }),
  "ACL.RoleResolve": repeatable<Listed<"Roles", Go.AclRole>>(),
  "ACL.PolicyResolve": repeatable<Listed<"Policies", Go.AclPolicy>>(),
  "ACL.Login": once<Go.AclToken>(TOKEN_BYTES),
  "ACL.Logout": once<boolean>(),

  "ConnectCA.Roots": repeatable<Go.CaRoots>(),
  "AutoEncrypt.Sign": repeatable<Go.SignedCertificate>(),
};

export type Method = keyof typeof METHODS;

/** For `caller.call<ReplyOf<"KVS.Get">>("KVS.Get", ...)`. */
export type ReplyOf<M extends Method> = (typeof METHODS)[M] extends MethodTraits<infer Reply> ? Reply : never;

const UNLISTED = once();

export function traitsOf(method: string): MethodTraits {
  return Object.hasOwn(METHODS, method) ? METHODS[method as Method] : UNLISTED;
}
