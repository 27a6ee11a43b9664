import { formatEndpoint } from "../../runtime/address.js";
import type { Clock } from "../../runtime/clock.js";
import { messageOf, TsagentError } from "../../runtime/errors.js";
import { waitFor } from "../../runtime/wait.js";
import type { Server } from "../caller.js";
import { openLink } from "../link.js";
import { encodeRequest, ReplyReader } from "../messages.js";
import { isRefusal, serverFailure } from "../server-errors.js";
import type { SignedCertificate } from "../types.js";
import type { TlsCredentials } from "./credentials.js";
import { type KeyPair, parseCertificate } from "./files.js";
import { createSigningRequest } from "./signing-request.js";

/** Longer than a server holds a call while it has no leader. */
const SIGN_TIMEOUT_MS = 10_000;

export interface CertificateRequest {
  credentials: TlsCredentials;
  token: string | undefined;
  localAddress?: string;
  signal?: AbortSignal;
}

/** Makes a key and asks each server in turn to sign it. */
export async function requestCertificate(
  clock: Clock,
  servers: readonly Server[],
  request: CertificateRequest,
): Promise<{ pair: KeyPair; reply: SignedCertificate }> {
  const { identity, settings } = request.credentials;
  const { csr, key } = createSigningRequest(identity, settings.autoEncrypt ?? {});
  const bytes = encodeRequest("AutoEncrypt.Sign", {
    Datacenter: identity.datacenter,
    Token: request.token,
    CSR: csr,
  });
  let failure: unknown = new TsagentError("NO_SERVERS", "No known Consul servers");
  for (const server of servers) {
    try {
      const reply = (await callAnonymously(clock, server, bytes, request)) as SignedCertificate;
      return { pair: { cert: checkIssued(reply, key), key }, reply };
    } catch (error) {
      if (request.signal?.aborted || isRefusal(error)) throw error;
      failure = error;
    }
  }
  throw failure;
}

function checkIssued(reply: SignedCertificate, key: string): string {
  try {
    const privateKey = process.getBuiltinModule("node:crypto").createPrivateKey(key);
    if (parseCertificate(reply.IssuedCert.CertPEM).checkPrivateKey(privateKey))
      return reply.IssuedCert.CertPEM;
  } catch {
    // Reported below, like a certificate for another key.
  }
  throw new TsagentError("MALFORMED", "the server's reply holds no certificate for our key");
}

function callAnonymously(
  clock: Clock,
  server: Server,
  bytes: Buffer,
  { credentials, localAddress, signal }: CertificateRequest,
): Promise<unknown> {
  return waitFor<unknown>((resolve, reject) => {
    const fail = (code: TsagentError["code"], why: string): void =>
      reject(new TsagentError(code, `RPC to ${server.name} (${formatEndpoint(server)}): ${why}`));
    const reader = new ReplyReader();
    const link = openLink(
      server,
      { tls: credentials.anonymousSecurer(), localAddress },
      {
        opened: () => link.write(bytes),
        lost: (error) => fail(error.code, error.message),
        data(chunk) {
          try {
            const reply = reader.push(chunk);
            if (reply?.error) reject(serverFailure(reply.error).error);
            else if (reply) resolve(reply.value);
          } catch (error) {
            fail("MALFORMED", messageOf(error));
          }
        },
      },
    );
    const cancelTimer = clock.after(SIGN_TIMEOUT_MS, () => fail("TIMEOUT", "no reply to AutoEncrypt.Sign"));
    return () => {
      cancelTimer();
      link.close();
    };
  }, signal);
}
