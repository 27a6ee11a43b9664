import type { ByteFields } from "../codec/msgpack.js";
import type * as Ask from "./requests.js";
import type * as Go from "./types.js";

/** How a method is called unless the caller says otherwise. */
export interface MethodTraits<Args = unknown, Reply = unknown> {
  /** Whether it may be sent again when we cannot tell if a server carried it out. */
  readonly idempotent: boolean;
  readonly byteFields?: ByteFields;
  /** Never set: it only carries the types. */
  readonly types?: { args: Args; reply: Reply };
}

function repeatable<Args, Reply>(byteFields?: ByteFields): MethodTraits<Args & Ask.Scope, Reply> {
  return { idempotent: true, byteFields };
}

function once<Args, Reply>(byteFields?: ByteFields): MethodTraits<Args & Ask.Scope, Reply> {
  return { idempotent: false, byteFields };
}

function read<Args, Reply>(byteFields?: ByteFields): MethodTraits<Args & Ask.Scope & Ask.ReadOptions, Reply> {
  return { idempotent: true, byteFields };
}

/** The reply to a read: its data under one field, beside the query's index. */
type Listed<Field extends string, Item> = Go.QueryMeta & Record<Field, Item[] | null>;
type Holding<Field extends string, Value> = Go.QueryMeta & Record<Field, Value | null>;
type Empty = Record<string, never>;
/** A struct that we build elsewhere, or pass on from a caller. */
type Body = object;
type Struct = Record<string, unknown>;

const KV_BYTES: ByteFields = { Entries: { Value: true } };
const TXN_BYTES: ByteFields = { Results: { KV: { Value: true } } };
const TOKEN_BYTES: ByteFields = { Hash: true, CreateTime: true, ExpirationTime: true };
const HASH_BYTES: ByteFields = { Hash: true };

const METHODS = {
  "Status.Ping": read<unknown, Empty>(),
  "Status.Leader": read<unknown, string>(),
  "Status.Peers": read<unknown, string[] | null>(),

  // These two state an outcome, so a second copy changes nothing.
  "Catalog.Register": repeatable<Body, Empty>(),
  "Catalog.Deregister": repeatable<Ask.Deregistration, Empty>(),
  "Catalog.ListDatacenters": read<unknown, string[] | null>(),
  "Catalog.ListNodes": read<Ask.NodeChoice, Listed<"Nodes", Go.Node>>(),
  "Catalog.ListServices": read<Ask.NodeChoice, Holding<"Services", Record<string, string[] | null>>>(),
  "Catalog.ServiceNodes": read<Ask.ByService, Listed<"ServiceNodes", Go.ServiceNode>>("rows"),
  "Catalog.NodeServices": read<
    Ask.ByNode,
    Holding<"NodeServices", { Node: Go.Node; Services: Record<string, Go.NodeService> | null }>
  >(),
  "Catalog.NodeServiceList": read<
    Ask.ByNode,
    Holding<"NodeServices", { Node: Go.Node | null; Services: Go.NodeService[] | null }>
  >(),

  "Health.NodeChecks": read<Ask.ByNode, Listed<"HealthChecks", Go.HealthCheck>>(),
  "Health.ServiceChecks": read<Ask.ByService, Listed<"HealthChecks", Go.HealthCheck>>(),
  "Health.ChecksInState": read<Ask.NodeChoice & { State: string }, Listed<"HealthChecks", Go.HealthCheck>>(),
  "Health.ServiceNodes": read<Ask.ByService, Listed<"Nodes", Go.ServiceHealth>>("rows"),

  "KVS.Get": read<{ Key: string }, Listed<"Entries", Go.KvEntry>>(KV_BYTES),
  "KVS.List": read<{ Key: string }, Listed<"Entries", Go.KvEntry>>(KV_BYTES),
  "KVS.ListKeys": read<{ Prefix: string; Seperator?: string }, Listed<"Keys", string>>(),
  /** False after a successful set or delete: only cas, delete-cas, lock and unlock give it a meaning. */
  "KVS.Apply": once<Ask.KvRequest, boolean>(),
  "Txn.Read": read<{ Ops: Body[] }, Go.TxnReply & Go.QueryMeta>(TXN_BYTES),
  "Txn.Apply": once<{ Ops: Body[] }, Go.TxnReply>(TXN_BYTES),

  "Session.Apply": once<{ Op: "create" | "destroy"; Session: Body }, string>(),
  "Session.Renew": read<Ask.BySession, Listed<"Sessions", Go.Session>>(),
  "Session.Get": read<Ask.BySession, Listed<"Sessions", Go.Session>>(),
  "Session.List": read<unknown, Listed<"Sessions", Go.Session>>(),
  "Session.NodeSessions": read<Ask.ByNode, Listed<"Sessions", Go.Session>>(),

  "Coordinate.Update": repeatable<{ Node?: string; Segment?: string; Coord?: Body }, Empty>(),
  "Coordinate.Node": read<Ask.ByNode, Listed<"Coordinates", Go.NodeCoordinate>>(),
  "Coordinate.ListNodes": read<unknown, Listed<"Coordinates", Go.NodeCoordinate>>(),
  "Coordinate.ListDatacenters": read<
    unknown,
    { Datacenter: string; AreaID: string; Coordinates: Go.NodeCoordinate[] | null }[] | null
  >(),

  "PreparedQuery.Apply": once<{ Op: string; Query: Body }, string>(),
  "PreparedQuery.Get": read<{ QueryID: string }, Listed<"Queries", Struct>>(),
  "PreparedQuery.List": read<unknown, Listed<"Queries", Struct>>(),
  "PreparedQuery.Explain": read<Ask.QueryExecution, Holding<"Query", Struct>>(),
  "PreparedQuery.Execute": read<Ask.QueryExecution, Go.PreparedQueryResult>(),

  "Internal.EventFire": once<{ Name: string; Payload: Uint8Array; AllowStale: boolean }, Go.QueryMeta>(),
  "Internal.KeyringOperation": once<Ask.KeyringRequest, Listed<"Responses", Go.KeyringResponse>>(),
  "Operator.RaftGetConfiguration": read<unknown, { Servers: Struct[] | null; Index: Go.Uint64 }>(),
  "Operator.RaftRemovePeerByID": once<{ ID: string }, Empty>(),
  "Operator.RaftRemovePeerByAddress": once<{ Address: string }, Empty>(),
  "Operator.AutopilotGetConfiguration": read<unknown, Struct>(),
  "Operator.AutopilotSetConfiguration": once<{ Config: Body; CAS: boolean }, boolean>(),
  "Operator.ServerHealth": read<unknown, Struct>({ Servers: { StableSince: true } }),
  "Operator.AutopilotState": read<unknown, Struct>({ Servers: { "*": { Health: { StableSince: true } } } }),
  "Operator.Usage": read<{ Global: boolean }, Holding<"Usage", Struct>>(),

  "ACL.Authorize": read<Ask.Authorization, Go.AclAnswer[] | null>(),
  "ACL.TokenRead": read<
    { TokenID: string; TokenIDType: "secret" | "accessor"; Expanded?: boolean },
    Holding<"Token", Go.AclToken>
  >({ Token: TOKEN_BYTES, ExpandedPolicies: HASH_BYTES, ExpandedRoles: HASH_BYTES }),
  "ACL.RoleResolve": read<{ RoleIDs: string[] }, Listed<"Roles", Go.AclRole>>(),
  "ACL.PolicyResolve": read<{ PolicyIDs: string[] }, Listed<"Policies", Go.AclPolicy>>(),
  "ACL.Login": once<{ Auth: Body }, Go.AclToken>(TOKEN_BYTES),
  "ACL.Logout": once<unknown, boolean>(),

  // Managing ACLs, which we only pass on.
  "ACL.BootstrapTokens": once<Body, Go.AclToken>(TOKEN_BYTES),
  "ACL.ReplicationStatus": read<unknown, Struct>({ LastSuccess: true, LastError: true }),
  "ACL.TokenList": read<Body, Listed<"Tokens", Struct>>({ Tokens: TOKEN_BYTES }),
  "ACL.TokenSet": once<Body, Struct>(TOKEN_BYTES),
  "ACL.TokenClone": once<{ ACLToken: Body; Create: true }, Struct>(TOKEN_BYTES),
  "ACL.TokenDelete": once<Body, unknown>(),
  "ACL.PolicyList": read<Body, Listed<"Policies", Struct>>({ Policies: HASH_BYTES }),
  "ACL.PolicyRead": read<Body, Holding<"Policy", Struct>>({ Policy: HASH_BYTES }),
  "ACL.PolicySet": once<Body, Struct>(HASH_BYTES),
  "ACL.PolicyDelete": once<Body, unknown>(),
  "ACL.RoleList": read<Body, Listed<"Roles", Struct>>({ Roles: HASH_BYTES }),
  "ACL.RoleRead": read<Body, Holding<"Role", Struct>>({ Role: HASH_BYTES }),
  "ACL.RoleSet": once<Body, Struct>(HASH_BYTES),
  "ACL.RoleDelete": once<Body, unknown>(),
  "ACL.BindingRuleList": read<Body, Listed<"BindingRules", Struct>>(),
  "ACL.BindingRuleRead": read<Body, Holding<"BindingRule", Struct>>(),
  "ACL.BindingRuleSet": once<Body, Struct>(),
  "ACL.BindingRuleDelete": once<Body, unknown>(),
  "ACL.AuthMethodList": read<Body, Listed<"AuthMethods", Struct>>(),
  "ACL.AuthMethodRead": read<Body, Holding<"AuthMethod", Struct>>(),
  "ACL.AuthMethodSet": once<Body, Struct>(),
  "ACL.AuthMethodDelete": once<Body, unknown>(),

  "ConnectCA.Roots": read<unknown, Go.CaRoots>(),
  "ConnectCA.Sign": repeatable<{ CSR: string }, { CertPEM: string }>(),
  "AutoEncrypt.Sign": repeatable<{ CSR: string }, Go.SignedCertificate>(),
};

export type Method = keyof typeof METHODS;

type Types = { [M in Method]: NonNullable<(typeof METHODS)[M]["types"]> };
export type ArgsOf<M extends Method> = Types[M]["args"];
export type ReplyOf<M extends Method> = Types[M]["reply"];

/** The methods that take consistency and blocking options. */
export type ReadMethod = { [M in Method]: "MinQueryIndex" extends keyof ArgsOf<M> ? M : never }[Method];
/** The reads whose reply has an index to block on. */
export type BlockingMethod = { [M in ReadMethod]: ReplyOf<M> extends Go.QueryMeta ? M : never }[ReadMethod];

export function traitsOf(method: Method): MethodTraits {
  return METHODS[method];
}

/** The same arguments with other options. */
export function withOptions<Args extends Ask.Scope>(
  args: Args,
  options: (Ask.Scope & Ask.ReadOptions) | undefined,
): Args {
  return Object.assign({}, args, options);
}
