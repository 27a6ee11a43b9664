import type { SecureContextOptions } from "node:tls";
import type { Issued } from "../../rpc/tls/credentials.js";
import { phrase, setting } from "../../runtime/setting-error.js";
import type { HttpsSettings } from "../options.js";

export interface Https {
  context: SecureContextOptions;
  verifyIncoming: boolean;
}

/** What `auto_encrypt` or `auto_config` gives. `issued` is undefined until the servers have answered. */
export interface Issuer {
  readonly issued: Issued | undefined;
}

/** As in Consul, `cert_file` wins over an issued certificate, and the issuing CA's clients are admitted too. */
export async function loadHttps(settings: HttpsSettings = {}, issuer?: Issuer): Promise<Https> {
  const { invalidTls, readTlsFiles } = await import("../../rpc/tls/files.js");
  const { authorities, pair } = readTlsFiles(settings, "https:");
  const { verifyIncoming = false, minVersion = "TLSv1.2", ciphers } = settings;
  if (!pair && !issuer)
    throw invalidTls(
      phrase`HTTPS needs ${setting("https:cert_file")} and ${setting("https:key_file")}, or ${setting("auto_encrypt")}`,
    );
  if (verifyIncoming && authorities.length === 0)
    throw invalidTls(
      phrase`${setting("https:verify_incoming")} needs ${setting("https:ca_file")} or ${setting("https:ca_path")}`,
    );
  const issued = issuer?.issued;
  const ca = [...authorities, ...(issued?.authorities ?? [])];
  return { context: { ...(pair ?? issued?.pair), ca, minVersion, ciphers }, verifyIncoming };
}
