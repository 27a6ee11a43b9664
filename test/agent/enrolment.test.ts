import { expect, test } from "vitest";
import { checkSettings } from "../../src/cli/check-settings.js";
import { loadHcl } from "../config/samples.js";
import { embed } from "../library/embed.js";
import { Authority } from "../rpc/tls/authority.js";
import { newIp } from "../support/addresses.js";
import { eventually } from "../support/eventually.js";

const { caFile } = new Authority();
const CA = `ca_file = "${caFile}"`;
const AUTO_CONFIG = 'auto_config { enabled = true intro_token_file = "/jwt" server_addresses = ["a"] }';

test("a config file gives both, and auto_config only if it is enabled", async () => {
  const login = 'tsagent { login { method = "m" bearer_file = "/jwt" address = "a" } }';
  const loaded = await loadHcl(`${CA} ${AUTO_CONFIG} ${login} ports { server = 9300 }`);
  await checkSettings(loaded);
  expect(loaded.agent).toMatchObject({
    acl: { login: { method: "m", bearerFile: "/jwt", address: "a" } },
    autoConfig: { introTokenFile: "/jwt", serverAddresses: ["a"], serverPort: 9300 },
  });
  expect((await loadHcl(AUTO_CONFIG.replace("true", "false"))).agent.autoConfig).toBeUndefined();
});

test.each([
  ['tsagent { login { method = "m" } }', "a login needs"],
  [AUTO_CONFIG, "needs ca_file or ca_path"],
  [`${CA} auto_config { enabled = true }`, "needs a JWT"],
  [`${CA} auto_config { enabled = true intro_token = "x" }`, "needs auto_config.server_addresses"],
  [`${CA} ${AUTO_CONFIG} verify_outgoing = false`, "needs TLS"],
  [`${CA} ${AUTO_CONFIG} auto_encrypt { tls = true }`, "turn auto_encrypt off"],
  [`${CA} ${AUTO_CONFIG.replace("{", '{ dns_sans = ["a b"]')}`, "is not a DNS name"],
])("%s is refused", async (text, why) => {
  await expect(loadHcl(text).then(checkSettings)).rejects.toThrow(why);
});

test.each([
  [{ acl: { login: {} } }, "`acl.login.method` and `acl.login.bearerFile`"],
  [{ autoConfig: {} }, "`autoConfig.introTokenFile`"],
  [{ tls: { caFile: "/nowhere.pem" } }, "cannot read `tls.caFile`"],
  [{ tls: { autoEncrypt: true } }, "`tls.autoEncrypt` needs `tls.caFile` or `tls.caPath`"],
  [{ http: { port: 0, tls: { certFile: "/nowhere.pem" } } }, "`http.tls.certFile` and `http.tls.keyFile`"],
])("the library refuses %j in its own words", async (options, why) => {
  await expect(embed(options as never)).rejects.toThrow(why);
});

test.each([
  [{ introTokenFile: "/nowhere" }, /`autoConfig.introTokenFile`: cannot read the file/],
  [{ introToken: "a.b.c" }, /ECONNREFUSED/],
])("an agent that gets nothing for %j still starts, says why, and leaves", async (jwt, why) => {
  const agent = await embed({ tls: { caFile }, autoConfig: { ...jwt, serverAddresses: newIp() } });
  await eventually(async () => expect((await agent.status()).reason).toMatch(why));
  await agent.leave();
});
