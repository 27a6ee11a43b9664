import type { AgentSettings } from "../agent/settings.js";
import { TlsCredentials } from "../rpc/tls/credentials.js";
import { parseCertificate } from "../rpc/tls/files.js";
import { validityFault } from "../rpc/tls/refusals.js";
import type { Context } from "../runtime/context.js";
import { explain } from "../runtime/setting-error.js";
import type { Findings } from "./findings.js";

/** The share of a certificate's life after which whatever renews it is overdue. */
const OVERDUE = 0.9;

/** Undefined if the agent would not start with these files. */
export function examineCertificates(
  context: Context,
  findings: Findings,
  settings: AgentSettings,
): TlsCredentials | undefined {
  let tls: TlsCredentials;
  try {
    tls = new TlsCredentials(context, settings.tls ?? {}, settings);
  } catch (error) {
    findings.fault(
      "certificates",
      explain(error, context.nameSetting),
      "correct the TLS keys in the configuration, or their files",
    );
    return undefined;
  }

  const { certificate } = tls;
  if (!certificate) {
    findings.ok(
      "certificates",
      settings.tls?.caFile || settings.tls?.caPath ? "the CA loads" : "none are configured",
    );
    return tls;
  }
  const now = context.clock.wallNow();
  const { validFrom, validTo } = parseCertificate(certificate);
  const [start, end] = [Date.parse(validFrom), Date.parse(validTo)];
  const until = new Date(end).toISOString();
  const fault = validityFault(certificate, now);
  const renew = `renew ${tls.settings.certFile}; a running agent picks up the new files`;
  if (fault)
    findings.fault("certificates", `our certificate ${fault}`, `check this machine's clock, or ${renew}`);
  else if (now > start + OVERDUE * (end - start)) {
    findings.warn("certificates", `our certificate expires soon, on ${until}`, renew);
  } else findings.ok("certificates", `our certificate is valid until ${until}`);
  return tls;
}
