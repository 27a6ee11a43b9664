// `AutoConfig.InitialConfiguration`. Its request and reply are protobuf (pbautoconf, pbconfig and pbconnect in Consul),
// each sent as one string of bytes in the usual msgpack call.
import { PbfWriter } from "pbf";
import { parseDuration } from "../../codec/duration.js";
import { flag, message, one, repeated, text } from "../../codec/protobuf.js";
import type { Clock } from "../../runtime/clock.js";
import { hasCode, TsagentError } from "../../runtime/errors.js";
import { means } from "../server-errors.js";
import { type AnonymousRoute, callAnonymously, type NamedEndpoint } from "./anonymous-call.js";
import type { KeyPair } from "./files.js";
import { issuedPair } from "./sign.js";
import { createSigningRequest, type ExtraNames } from "./signing-request.js";

/** What the servers give one node. It is stored as it is: docs/data-directory.md. */
export interface Grant {
  node: string;
  datacenter: string;
  /** Empty while ACLs are off. */
  agentToken: string;
  acl: { enabled: boolean; tokenTtlMs?: number; downPolicy?: "deny" | "allow" };
  /** Base64, the primary first. */
  keys: string[];
  verifyIncoming: boolean;
  verifyOutgoing: boolean;
  /** The servers' gossip addresses. */
  servers: string[];
  pair: KeyPair;
  /** The CA root that signed `pair`. */
  rootId: string;
  /** PEM. They vouch for other clients to our HTTPS API, and never for a server. */
  roots: string[];
  verifyServerHostname: boolean;
}

interface Response {
  Config: {
    ACL: { Enabled: boolean; TokenTTL: string; DownPolicy: string; Tokens: { Agent: string } | null } | null;
    Gossip: {
      Encryption: { Key: string; VerifyIncoming: boolean; VerifyOutgoing: boolean } | null;
      RetryJoinLAN: string[] | null;
    } | null;
    TLS: { VerifyServerHostname: boolean } | null;
  } | null;
  CARoots: { ActiveRootID: string; Roots: { RootCert: string }[] | null } | null;
  Certificate: { CertPEM: string } | null;
}

const REQUEST_FIELDS = { datacenter: 1, node: 2, jwt: 5, csr: 7 };

const acl = message({
  1: one("Enabled", flag),
  4: one("TokenTTL", text),
  5: one("DownPolicy", text),
  8: one("Tokens", message({ 5: one("Agent", text) })),
});
const encryption = message({
  1: one("Key", text),
  2: one("VerifyIncoming", flag),
  3: one("VerifyOutgoing", flag),
});
const config = message({
  5: one("ACL", acl),
  7: one("Gossip", message({ 1: one("Encryption", encryption), 2: repeated("RetryJoinLAN", text) })),
  8: one("TLS", message({ 2: one("VerifyServerHostname", flag) })),
});
const response = message<Response>({
  1: one("Config", config),
  2: one(
    "CARoots",
    message({ 1: one("ActiveRootID", text), 3: repeated("Roots", message({ 8: one("RootCert", text) })) }),
  ),
  3: one("Certificate", message({ 2: one("CertPEM", text) })),
});

/** The leader makes the token first. Signing comes after, and is limited to 50 certificates a second by default. */
export function mayHaveLeftToken(error: unknown): boolean {
  return (
    hasCode(error, "RATE_LIMITED", "TIMEOUT", "UNSUPPORTED") || means(error, "no certificate for the grant")
  );
}

/** Each success makes a token on the servers that never expires, and that only an operator can delete. */
export function requestConfiguration(
  clock: Clock,
  servers: readonly NamedEndpoint[],
  { jwt, names, ...route }: AnonymousRoute & { jwt: string; names: ExtraNames },
): Promise<Grant> {
  const { identity } = route.credentials;
  const { node, datacenter } = identity;
  const { csr, key } = createSigningRequest(identity, names);
  const writer = new PbfWriter();
  for (const [name, value] of Object.entries({ datacenter, node, jwt, csr }))
    writer.writeStringField(REQUEST_FIELDS[name as keyof typeof REQUEST_FIELDS], value);
  return callAnonymously(
    clock,
    servers,
    {
      ...route,
      method: "AutoConfig.InitialConfiguration",
      args: writer.finish(),
      byteFields: true,
      isFinal: mayHaveLeftToken,
    },
    (reply) => ({ node, datacenter, ...readGrant(reply, key) }),
  );
}

function readGrant(reply: unknown, key: string): Omit<Grant, "node" | "datacenter"> {
  if (!Buffer.isBuffer(reply)) throw new TsagentError("MALFORMED", "the server's reply is not protobuf");
  const { Config, CARoots, Certificate } = response.decode(reply);
  if (Config && !Certificate)
    throw new TsagentError("UNSUPPORTED", "the servers sign no certificates: they need connect.enabled");
  const { ACL, Gossip, TLS } = Config ?? {};
  const encryption = Gossip?.Encryption;
  const downPolicy = ACL?.DownPolicy;
  return {
    agentToken: ACL?.Tokens?.Agent ?? "",
    acl: {
      enabled: ACL?.Enabled ?? false,
      tokenTtlMs: ACL?.TokenTTL ? parseDuration(ACL.TokenTTL) : undefined,
      downPolicy: downPolicy === "deny" || downPolicy === "allow" ? downPolicy : undefined,
    },
    keys: encryption?.Key ? [encryption.Key] : [],
    verifyIncoming: encryption?.VerifyIncoming ?? true,
    verifyOutgoing: encryption?.VerifyOutgoing ?? true,
    servers: Gossip?.RetryJoinLAN ?? [],
    pair: issuedPair(Certificate?.CertPEM, key),
    rootId: CARoots?.ActiveRootID ?? "",
    roots: CARoots?.Roots?.map(({ RootCert }) => RootCert) ?? [],
    verifyServerHostname: TLS?.VerifyServerHostname ?? false,
  };
}
