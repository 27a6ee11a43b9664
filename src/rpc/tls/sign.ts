import type { Clock } from "../../runtime/clock.js";
import { TsagentError } from "../../runtime/errors.js";
import type { Server } from "../caller.js";
import type { SignedCertificate } from "../types.js";
import { type AnonymousRoute, callAnonymously } from "./anonymous-call.js";
import { type KeyPair, parseCertificate } from "./files.js";
import { createSigningRequest } from "./signing-request.js";

export interface CertificateRequest extends AnonymousRoute {
  token: string | undefined;
}

/** Makes a key and asks each server in turn to sign it. */
export function requestCertificate(
  clock: Clock,
  servers: readonly Server[],
  { token, ...route }: CertificateRequest,
): Promise<{ pair: KeyPair; reply: SignedCertificate }> {
  const { identity, settings } = route.credentials;
  const { csr, key } = createSigningRequest(identity, settings.autoEncrypt ?? {});
  const args = { Datacenter: identity.datacenter, Token: token, CSR: csr };
  return callAnonymously(clock, servers, { ...route, method: "AutoEncrypt.Sign", args }, (value) => {
    const reply = value as SignedCertificate;
    return { pair: issuedPair(reply?.IssuedCert?.CertPEM, key), reply };
  });
}

/** Throws MALFORMED unless the certificate is for the key. */
export function issuedPair(cert: string | undefined, key: string): KeyPair {
  try {
    const privateKey = process.getBuiltinModule("node:crypto").createPrivateKey(key);
    if (cert && parseCertificate(cert).checkPrivateKey(privateKey)) return { cert, key };
  } catch {
    // Reported below, like a certificate for another key.
  }
  throw new TsagentError("MALFORMED", "the server's reply holds no certificate for our key");
}
