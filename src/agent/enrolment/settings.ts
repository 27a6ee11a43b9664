import { parseLoginAddress } from "../../acl/login/https.js";
import { isJoinString, parseJoinString } from "../../cloud/join-string.js";
import { alternativeNames } from "../../rpc/tls/signing-request.js";
import { parseHostPort } from "../../runtime/address.js";
import { type Phrase, phrase, setting, SettingError } from "../../runtime/setting-error.js";
import type { AgentSettings } from "../settings.js";

const AUTO_CONFIG = setting("auto_config");

/** Throws INVALID_CONFIG. No JWT is read: the platform may write its file after we start. */
export function checkEnrolment(settings: AgentSettings): void {
  const { acl: { login } = {}, autoConfig, tls = {}, join = [] } = settings;
  if (login && !(login.method && login.bearerFile))
    refuse(
      phrase`a login needs ${setting("tsagent.login.method")} and ${setting("tsagent.login.bearer_file")}`,
    );
  if (login?.address) parseLoginAddress(login.address);
  if (!autoConfig) return;

  const { introToken, introTokenFile, serverAddresses = [] } = autoConfig;
  if (!introToken && !introTokenFile)
    refuse(phrase`${AUTO_CONFIG} needs a JWT: set ${setting("auto_config.intro_token_file")}`);
  if (serverAddresses.length + join.length === 0)
    refuse(phrase`${AUTO_CONFIG} needs ${setting("auto_config.server_addresses")}, or an address to join`);
  if (!tls.caFile && !tls.caPath)
    refuse(
      phrase`${AUTO_CONFIG} needs ${setting("ca_file")} or ${setting("ca_path")}, to verify the servers`,
    );
  if (tls.verifyOutgoing === false)
    refuse(phrase`${AUTO_CONFIG} needs TLS, and ${setting("verify_outgoing")} is false`);
  if (tls.autoEncrypt)
    refuse(phrase`${AUTO_CONFIG} gets the certificate itself: turn ${setting("auto_encrypt")} off`);
  for (const entry of serverAddresses) (isJoinString(entry) ? parseJoinString : parseHostPort)(entry);
  alternativeNames(settings, autoConfig);
}

function refuse(why: Phrase): never {
  throw new SettingError("INVALID_CONFIG", why);
}
