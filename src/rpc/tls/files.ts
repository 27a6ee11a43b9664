import type { X509Certificate } from "node:crypto";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { getBOMEncoding } from "@exodus/bytes/encoding-lite.js";
import { errnoOf, messageOf, TsagentError } from "../../runtime/errors.js";
import type { TlsSettings } from "./settings.js";

/** A whole public trust store is a quarter of this. */
const MAX_PEM_BYTES = 1024 * 1024;
export const PEM_CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g;

export interface KeyPair {
  /** PEM, the leaf first. */
  readonly cert: string;
  readonly key: string;
}

export interface TlsFiles {
  /** One PEM certificate each. */
  readonly authorities: string[];
  readonly pair: KeyPair | undefined;
}

export function invalidTls(why: string): TsagentError {
  return new TsagentError("INVALID_CONFIG", why);
}

export function parseCertificate(pem: string): X509Certificate {
  return new (process.getBuiltinModule("node:crypto").X509Certificate)(pem);
}

/** Reads and checks every configured file. Errors name the key and the path, and never quote a file. */
export function readTlsFiles({ caFile, caPath, certFile, keyFile }: TlsSettings): TlsFiles {
  const authorities = [
    ...(caFile ? readCertificates("ca_file", caFile) : []),
    ...(caPath ? readDirectory(caPath) : []),
  ];
  if (certFile && keyFile) return { authorities, pair: readPair(certFile, keyFile) };
  if (certFile || keyFile) throw invalidTls("cert_file and key_file go together, and only one is set");
  return { authorities, pair: undefined };
}

function readPem(setting: string, path: string): string {
  let bytes: Buffer;
  try {
    const stats = statSync(path);
    if (!stats.isFile()) throw new Error("it is not a file");
    if (stats.size > MAX_PEM_BYTES) throw new Error(`it is over ${MAX_PEM_BYTES} bytes`);
    bytes = readFileSync(path);
  } catch (error) {
    throw unreadable(setting, path, error);
  }
  // Not strict, unlike `decodeText`: any bytes may stand around a PEM block, and ca_path may hold binary files.
  return new TextDecoder(getBOMEncoding(bytes) ?? "utf-8").decode(bytes);
}

function unreadable(setting: string, path: string, error: unknown): TsagentError {
  if (path.includes("-----BEGIN")) return invalidTls(`${setting} takes a path, and was given PEM text`);
  return invalidTls(`cannot read ${setting} ${path}: ${errnoOf(error) ?? messageOf(error)}`);
}

function certificatesIn(setting: string, path: string): string[] {
  const certificates = readPem(setting, path).match(PEM_CERTIFICATE) ?? [];
  try {
    certificates.forEach(parseCertificate);
  } catch {
    throw invalidTls(`${setting} ${path} holds a damaged certificate`);
  }
  return certificates;
}

function readCertificates(setting: string, path: string): string[] {
  const certificates = certificatesIn(setting, path);
  if (certificates.length === 0) throw invalidTls(`${setting} ${path} holds no PEM certificate`);
  return certificates;
}

/** Files without a certificate are passed over: mounted secrets come with links and notes of their own. */
function readDirectory(directory: string): string[] {
  let paths: string[];
  try {
    paths = readdirSync(directory, { recursive: true, encoding: "utf8" }).map((name) =>
      join(directory, name),
    );
  } catch (error) {
    throw unreadable("ca_path", directory, error);
  }
  const certificates = paths
    .sort()
    .filter((path) => statSync(path, { throwIfNoEntry: false })?.isFile())
    .flatMap((path) => certificatesIn("ca_path", path));
  if (certificates.length === 0) throw invalidTls(`ca_path ${directory} holds no PEM certificate`);
  return [...new Set(certificates)];
}

function readPair(certFile: string, keyFile: string): KeyPair {
  const chain = readCertificates("cert_file", certFile);
  const key = readPem("key_file", keyFile);
  if (key.includes("ENCRYPTED"))
    throw invalidTls(`key_file ${keyFile} needs a passphrase: store it without one`);
  let privateKey;
  try {
    privateKey = process.getBuiltinModule("node:crypto").createPrivateKey(key);
  } catch {
    throw invalidTls(`key_file ${keyFile} holds no PEM private key`);
  }
  if (!parseCertificate(chain[0]!).checkPrivateKey(privateKey)) {
    throw invalidTls(`key_file ${keyFile} is not the key of cert_file ${certFile}`);
  }
  return { cert: chain.join("\n"), key };
}
