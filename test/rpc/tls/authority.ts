import { generateKeyPairSync, type KeyObject, randomBytes, randomUUID, sign } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import * as der from "../../../src/rpc/tls/der.js";
import { tempDir } from "../../support/temp.js";

const { element, objectId, sequence } = der;
const DAY_MS = 86_400_000;
const TRUE = element(0x01, Buffer.of(0xff));
const ECDSA_WITH_SHA256 = sequence(objectId("2a8648ce3d040302"));
const USAGES = { server: objectId("2b06010505070301"), client: objectId("2b06010505070302") };

const commonName = (name: string) =>
  sequence(der.set(sequence(objectId("550403"), element(0x0c, Buffer.from(name)))));
const inDays = (days: number) =>
  element(
    0x17,
    Buffer.from(new Date(Date.now() + days * DAY_MS).toISOString().replace(/^\d\d|[-:T]|\.\d+/g, "")),
  );
const extension = (id: string, value: Buffer) => sequence(objectId(id), der.octetString(value));
const newKeys = () => generateKeyPairSync("ec", { namedCurve: "P-256" });

export interface Issued {
  certFile: string;
  keyFile: string;
}

/** A throw-away CA that can also issue what `consul tls` will not, such as an expired certificate. */
export class Authority {
  readonly caFile: string;
  readonly #folder = tempDir();
  readonly #name = `Test CA ${randomUUID()}`;
  readonly #keys = newKeys();

  constructor(parent?: Authority) {
    const isCa = extension("551d13", sequence(TRUE));
    this.caFile = this.#write((parent ?? this).#sign(this.#name, this.#keys.publicKey, [-2, 2], [isCa]));
  }

  /** `days` is the span of validity, counted from now. Like Consul's, the certificate is also for localhost. */
  issue(name: string, { days = [-1, 1], usages = ["server", "client"] } = {}): Issued {
    const { publicKey, privateKey } = newKeys();
    const names = [name, "localhost"].map((each) => element(0x82, Buffer.from(each)));
    const extensions = [
      extension("551d11", sequence(...names)),
      extension("551d25", sequence(...usages.map((usage) => USAGES[usage]))),
    ];
    return {
      certFile: this.#write(this.#sign(name, publicKey, days, extensions)),
      keyFile: this.#write(privateKey.export({ type: "sec1", format: "pem" }).toString()),
    };
  }

  /** Consul's keys for a server that requires mutual TLS. */
  serverConfig({ certFile, keyFile } = this.issue("server.dc1.consul")) {
    const verify = { verify_incoming_rpc: true, verify_outgoing: true, verify_server_hostname: true };
    return { ca_file: this.caFile, cert_file: certFile, key_file: keyFile, ...verify };
  }

  #sign(subject: string, publicKey: KeyObject, days: number[], extensions: Buffer[]) {
    const body = sequence(
      element(0xa0, der.smallInteger(2)),
      element(0x02, Buffer.of(1), randomBytes(8)),
      ECDSA_WITH_SHA256,
      commonName(this.#name),
      sequence(...days.map(inDays)),
      commonName(subject),
      publicKey.export({ type: "spki", format: "der" }),
      element(0xa3, sequence(...extensions)),
    );
    const signature = der.bitString(sign("sha256", body, this.#keys.privateKey));
    return der.toPem("CERTIFICATE", sequence(body, ECDSA_WITH_SHA256, signature));
  }

  #write(pem: string) {
    const path = join(this.#folder, `${randomUUID()}.pem`);
    writeFileSync(path, pem);
    return path;
  }
}
