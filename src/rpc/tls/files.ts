import type { X509Certificate } from "node:crypto";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { getBOMEncoding } from "@exodus/bytes/encoding-lite.js";
import { errnoOf, messageOf } from "../../runtime/errors.js";
import { type Phrase, phrase, setting, SettingError } from "../../runtime/setting-error.js";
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

export function invalidTls(why: Phrase): SettingError {
  return new SettingError("INVALID_CONFIG", why);
}

export function parseCertificate(pem: string): X509Certificate {
  return new (process.getBuiltinModule("node:crypto").X509Certificate)(pem);
}

/** A path, with the setting that gave it. */
interface Source {
  name: Phrase;
  path: string;
}

/** Reads and checks every configured file. Errors name the setting and the path, and never quote a file. */
export function readTlsFiles(
  { caFile, caPath, certFile, keyFile }: TlsSettings,
  use: "" | "https:" = "",
): TlsFiles {
  const [cert, key] = [setting(`${use}cert_file`), setting(`${use}key_file`)];
  const authorities = [
    ...(caFile ? readCertificates({ name: setting(`${use}ca_file`), path: caFile }) : []),
    ...(caPath ? readDirectory({ name: setting(`${use}ca_path`), path: caPath }) : []),
  ];
  if (certFile && keyFile)
    return { authorities, pair: readPair({ name: cert, path: certFile }, { name: key, path: keyFile }) };
  if (certFile || keyFile) throw invalidTls(phrase`${cert} and ${key} go together, and only one is set`);
  return { authorities, pair: undefined };
}

function faultIn({ name, path }: Source, fault: string | Phrase): SettingError {
  return invalidTls(phrase`${name} ${path} ${fault}`);
}

function readPem(source: Source): string {
  let bytes: Buffer;
  try {
    const stats = statSync(source.path);
    if (!stats.isFile()) throw new Error("it is not a file");
    if (stats.size > MAX_PEM_BYTES) throw new Error(`it is over ${MAX_PEM_BYTES} bytes`);
    bytes = readFileSync(source.path);
  } catch (error) {
    throw unreadable(source, error);
  }
  // Not strict, unlike `decodeText`: any bytes may stand around a PEM block, and ca_path may hold binary files.
  const lines = new TextDecoder(getBOMEncoding(bytes) ?? "utf-8").decode(bytes).split(/[\r\n]+/);
  // OpenSSL takes neither CR alone nor the indent that a block keeps when it is pasted from YAML.
  return lines.map((line) => line.trim()).join("\n");
}

function unreadable({ name, path }: Source, error: unknown): SettingError {
  if (path.includes("-----BEGIN")) return invalidTls(phrase`${name} takes a path, and was given PEM text`);
  return invalidTls(phrase`cannot read ${name} ${path}: ${errnoOf(error) ?? messageOf(error)}`);
}

function certificatesIn(source: Source): string[] {
  const certificates = readPem(source).match(PEM_CERTIFICATE) ?? [];
  try {
    certificates.forEach(parseCertificate);
  } catch {
    throw faultIn(source, "holds a damaged certificate");
  }
  return certificates;
}

function readCertificates(source: Source): string[] {
  const certificates = certificatesIn(source);
  if (certificates.length === 0) throw faultIn(source, "holds no PEM certificate");
  return certificates;
}

/** Files without a certificate are passed over: mounted secrets come with links and notes of their own. */
function readDirectory(directory: Source): string[] {
  let names: string[];
  try {
    names = readdirSync(directory.path, { recursive: true, encoding: "utf8" });
  } catch (error) {
    throw unreadable(directory, error);
  }
  const certificates = names
    .map((name) => join(directory.path, name))
    .sort()
    .filter((path) => statSync(path, { throwIfNoEntry: false })?.isFile())
    .flatMap((path) => certificatesIn({ ...directory, path }));
  if (certificates.length === 0) throw faultIn(directory, "holds no PEM certificate");
  return [...new Set(certificates)];
}

function readPair(certFile: Source, keyFile: Source): KeyPair {
  const chain = readCertificates(certFile);
  const key = readPem(keyFile);
  if (key.includes("ENCRYPTED")) throw faultIn(keyFile, "needs a passphrase: store it without one");
  let privateKey;
  try {
    privateKey = process.getBuiltinModule("node:crypto").createPrivateKey(key);
  } catch {
    throw faultIn(keyFile, "holds no PEM private key");
  }
  if (!parseCertificate(chain[0]!).checkPrivateKey(privateKey))
    throw faultIn(keyFile, phrase`is not the key of ${certFile.name} ${certFile.path}`);
  return { cert: chain.join("\n"), key };
}
