import { type Reader, refuse, text } from "../input/shape.js";
import { didYouMean } from "../input/suggest.js";

/** The second half of each suite that Consul allows, with OpenSSL's name for it. */
const CIPHERS = {
  AES_128_GCM_SHA256: "AES128-GCM-SHA256",
  AES_256_GCM_SHA384: "AES256-GCM-SHA384",
  AES_128_CBC_SHA: "AES128-SHA",
  AES_256_CBC_SHA: "AES256-SHA",
  CHACHA20_POLY1305_SHA256: "CHACHA20-POLY1305",
  // As Consul spelt it until 1.12.
  CHACHA20_POLY1305: "CHACHA20-POLY1305",
};

const SUITES = new Map(
  ["ECDSA", "RSA"].flatMap((key) =>
    Object.entries(CIPHERS).map(([name, cipher]) => [
      `TLS_ECDHE_${key}_WITH_${name}`,
      `ECDHE-${key}-${cipher}`,
    ]),
  ),
);

/** From Go's names with commas between them to the list that Node takes. */
export const cipherSuites: Reader<string> = (value, at) => {
  const names = text(value, at).match(/[^\s,]+/g) ?? [];
  const unknown = (name: string): never =>
    refuse(
      at,
      `${JSON.stringify(name)} is not a cipher suite of Consul.${didYouMean(name, [...SUITES.keys()])}`,
    );
  return names.map((name) => SUITES.get(name) ?? unknown(name)).join(":");
};
