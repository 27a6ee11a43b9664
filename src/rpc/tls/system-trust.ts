// Node trusts only the CAs that it was built with. Go, and so Consul, trusts the system's (crypto/x509, root_unix.go).
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import type { SecureContext, SecureContextOptions } from "node:tls";
import { PEM_CERTIFICATE } from "./files.js";

/** Where distributions keep their bundle, when it is not in one of the directories below. */
const BUNDLES = [
  "/etc/ssl/ca-bundle.pem",
  "/etc/pki/tls/cacert.pem",
  "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
  "/etc/ssl/cert.pem",
];
const DIRECTORIES = ["/etc/ssl/certs", "/etc/pki/tls/certs"];

let shared: SecureContext | undefined;

/** For reaching hosts other than Consul's servers. As in Go, the store is read once. */
export function systemTrust(): SecureContext {
  if (shared) return shared;
  const options: SecureContextOptions & { allowPartialTrustChain: boolean } = {
    ca: systemAuthorities(),
    allowPartialTrustChain: true,
  };
  shared = process.getBuiltinModule("node:tls").createSecureContext(options);
  return shared;
}

/** Node's CAs and the system's, in PEM, each once. */
export function systemAuthorities(env = process.env): string[] {
  const files = [
    ...(env.NODE_EXTRA_CA_CERTS ? [env.NODE_EXTRA_CA_CERTS] : []),
    ...(env.SSL_CERT_FILE ? [env.SSL_CERT_FILE] : BUNDLES),
    ...(env.SSL_CERT_DIR ? env.SSL_CERT_DIR.split(":") : DIRECTORIES).flatMap(filesIn),
  ];
  const all = [...process.getBuiltinModule("node:tls").rootCertificates, ...files.flatMap(certificatesIn)];
  return [...new Map(all.map((pem) => [pem.replace(/\s/g, ""), pem])).values()];
}

function filesIn(directory: string): string[] {
  try {
    return readdirSync(directory).map((name) => join(directory, name));
  } catch {
    return []; // Each system has only some of these places.
  }
}

function certificatesIn(path: string): string[] {
  try {
    return statSync(path).isFile() ? (readFileSync(path, "utf8").match(PEM_CERTIFICATE) ?? []) : [];
  } catch {
    return [];
  }
}
