import { isIP } from "node:net";
import { ipToBytes } from "../../runtime/address.js";
import { phrase } from "../../runtime/setting-error.js";
import type { TlsIdentity } from "./credentials.js";
import { bitString, element, objectId, octetString, sequence, set, smallInteger, toPem } from "./der.js";
import { invalidTls } from "./files.js";
import type { TlsSettings } from "./settings.js";

const EXTENSION_REQUEST = "2a864886f70d01090e"; // 1.2.840.113549.1.9.14
const SUBJECT_ALT_NAME = "551d11"; // 2.5.29.17
const ECDSA_WITH_SHA256 = "2a8648ce3d040302"; // 1.2.840.10045.4.3.2
const Tag = { attributes: 0xa0, dnsName: 0x82, uri: 0x86, ipAddress: 0x87 } as const;

export type ExtraNames = NonNullable<TlsSettings["autoEncrypt"]>;

/**
 * The names to ask for, as DER. The SPIFFE URI is always among them: a request without one crashes servers
 * older than 1.11.9. They replace the trust domain `unknown` with their own.
 */
export function alternativeNames({ datacenter, node }: TlsIdentity, extra: ExtraNames): Buffer {
  const uri = `spiffe://unknown/agent/client/dc/${encodeURIComponent(datacenter)}/id/${encodeURIComponent(node)}`;
  const dnsNames = new Set(["localhost", ...(extra.dnsSans ?? [])]);
  const ips = new Set(["127.0.0.1", "::1", ...(extra.ipSans ?? [])]);
  for (const name of dnsNames) {
    if (!/^[\w.*-]{1,253}$/.test(name))
      throw invalidTls(phrase`the certificate's extra name ${JSON.stringify(name)} is not a DNS name`);
  }
  for (const ip of ips) {
    if (!isIP(ip))
      throw invalidTls(phrase`the certificate's extra IP ${JSON.stringify(ip)} is not an IP address`);
  }
  return sequence(
    element(Tag.uri, Buffer.from(uri)),
    ...[...dnsNames].map((name) => element(Tag.dnsName, Buffer.from(name))),
    ...[...ips].map((ip) => element(Tag.ipAddress, ipToBytes(ip))),
  );
}

/** A new P-256 key and a PKCS #10 request for it, both PEM. */
export function createSigningRequest(identity: TlsIdentity, extra: ExtraNames): { csr: string; key: string } {
  const { generateKeyPairSync, sign } = process.getBuiltinModule("node:crypto");
  const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const extensions = sequence(
    sequence(objectId(SUBJECT_ALT_NAME), octetString(alternativeNames(identity, extra))),
  );
  const emptySubject = sequence();
  const info = sequence(
    smallInteger(0),
    emptySubject,
    publicKey.export({ type: "spki", format: "der" }),
    element(Tag.attributes, sequence(objectId(EXTENSION_REQUEST), set(extensions))),
  );
  const request = sequence(
    info,
    sequence(objectId(ECDSA_WITH_SHA256)),
    bitString(sign("sha256", info, privateKey)),
  );
  return {
    csr: toPem("CERTIFICATE REQUEST", request),
    key: privateKey.export({ type: "pkcs8", format: "pem" }).toString(),
  };
}
