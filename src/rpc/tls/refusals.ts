import type { PeerCertificate } from "node:tls";
import { errnoOf, messageOf, TsagentError } from "../../runtime/errors.js";
import { type Phrase, phrase, setting, SettingError } from "../../runtime/setting-error.js";
import { parseCertificate } from "./files.js";

const UNTRUSTED =
  /^(UNABLE_TO_(GET_ISSUER|VERIFY_LEAF)|.*SELF_SIGNED_CERT|CERT_SIGNATURE_FAILURE|CERT_UNTRUSTED)/;
const REJECTED_OURS = /ALERT_(BAD_CERTIFICATE|CERTIFICATE_|UNKNOWN_CA|UNSUPPORTED_CERTIFICATE|DECRYPT_ERROR)/;
const HUNG_UP = ["ECONNRESET", "EPIPE", undefined];

function refusal(why: Phrase, cause?: unknown): TsagentError {
  return new SettingError("TLS_FAILED", why, { cause });
}

/** Every agent's certificate comes from the same CA, so only this name tells a server from a client. */
export function checkServerName(expected: string, certificate: PeerCertificate): TsagentError | undefined {
  if (!process.getBuiltinModule("node:tls").checkServerIdentity(expected, certificate)) return undefined;
  const names = [...(certificate.subjectaltname ?? "").matchAll(/DNS:([\w.*-]+)/g)].map((match) => match[1]!);
  const server = names.find((name) => name.startsWith("server."));
  const client = names.find((name) => name.startsWith("client."));
  const refuse = (why: string): TsagentError =>
    refusal(
      phrase`${why} (${setting("verify_server_hostname")} = false would accept any certificate from the CA)`,
    );
  if (server)
    return refuse(`the server belongs to another datacenter or domain: it is ${server}, not ${expected}`);
  if (client)
    return refuse(`the server presented a client's certificate: it is for ${client}, not ${expected}`);
  return refuse(
    `the server's certificate is not for ${expected}, but for ${names.join(", ") || "no DNS name"}`,
  );
}

interface Handshake {
  /** The PEM that we present. */
  ownCert: string | undefined;
  /** Our side had finished, so the server had only our certificate left to judge. */
  sentOurs: boolean;
  /** The server's gossip tags offer no TLS, and `verify_outgoing = false` would let us do without. */
  mayLackTls: boolean;
  wallNow: number;
}

/** Why a TLS connection ended before the server's first byte. */
export function explainRefusal(error: unknown, handshake: Handshake): TsagentError {
  const { ownCert, sentOurs, mayLackTls, wallNow } = handshake;
  if (error instanceof TsagentError) return error;
  const code = errnoOf(error);
  const hint =
    mayLackTls && !sentOurs
      ? phrase` (it advertises no TLS: ${setting("verify_outgoing")} = false would allow plaintext)`
      : "";
  const because = (why: string | Phrase): TsagentError => refusal(phrase`${why}${hint}`, error);
  if (code === "CERT_HAS_EXPIRED") {
    return because(
      "the server's certificate, or its CA, has expired: renew it, or check this machine's clock",
    );
  }
  if (code === "CERT_NOT_YET_VALID") {
    return because("the server's certificate is not valid yet: check this machine's clock");
  }
  if (code === "INVALID_PURPOSE") {
    return because("the server presented a client's certificate: it is not valid for server authentication");
  }
  if (UNTRUSTED.test(code ?? "")) {
    return because(
      phrase`the server's certificate is not signed by the configured CA: check ${setting("ca_file")} and ${setting("ca_path")}`,
    );
  }
  if (isVerdictOnOurs(error, sentOurs)) {
    return because(whyOursFailed(ownCert, wallNow));
  }
  if (/PROTOCOL_VERSION|UNSUPPORTED_PROTOCOL/.test(code ?? "")) {
    return because(
      phrase`the server offers no TLS version that we accept: check ${setting("tls_min_version")} on both sides`,
    );
  }
  if (/ALERT_INTERNAL_ERROR|UNRECOGNIZED_NAME/.test(code ?? "")) {
    return because(
      "the server did not start TLS: it may have no certificate, and we never fall back to plaintext",
    );
  }
  if (HUNG_UP.includes(code)) {
    return because(
      "the server closed the connection during the TLS handshake: it may have no certificate of its own, " +
        "or have reached its limits.rpc_max_conns_per_client for this address",
    );
  }
  return because(`the TLS handshake failed: ${(error as { reason?: string }).reason ?? messageOf(error)}`);
}

/** A server that refuses our certificate, or the lack of one, resets the connection, which can overtake its alert. */
export function isVerdictOnOurs(error: unknown, sentOurs: boolean): boolean {
  return sentOurs || REJECTED_OURS.test(errnoOf(error) ?? "");
}

function whyOursFailed(ownCert: string | undefined, wallNow: number): string | Phrase {
  if (!ownCert)
    return phrase`the server requires a client certificate: set ${setting("cert_file")} and ${setting("key_file")}, or ${setting("auto_encrypt")}`;
  const fault =
    validityFault(ownCert, wallNow) ?? "is not signed by a CA that the server trusts, or is not for clients";
  return `the server refused our certificate, which ${fault}`;
}

/** "expired on ..." or "is not valid until ...", if either holds. */
export function validityFault(pem: string, wallNow: number): string | undefined {
  const { validFrom, validTo } = parseCertificate(pem);
  if (wallNow > Date.parse(validTo)) return `expired on ${new Date(validTo).toISOString()}`;
  if (wallNow < Date.parse(validFrom)) return `is not valid until ${new Date(validFrom).toISOString()}`;
  return undefined;
}
