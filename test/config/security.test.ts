import { expect, test } from "vitest";
import { fileOf, KEY, loadHcl, OTHER_KEY } from "./samples.js";

const OLD = `ca_file = "ca" ca_path = "cas" cert_file = "c" key_file = "k" tls_min_version = "tls13"
  verify_outgoing = true verify_server_hostname = true verify_incoming_https = true ports { https = 8501 }
  acl_datacenter = "dc1" acl_token = "d" acl_agent_token = "a" acl_agent_master_token = "r"
  acl_ttl = "5s" acl_down_policy = "async-cache"`;
const NEW = `ports { https = 8501 }
  tls {
    defaults { ca_file = "ca" ca_path = "cas" cert_file = "c" key_file = "k" tls_min_version = "TLSv1_3" }
    internal_rpc { verify_outgoing = true verify_server_hostname = true }
    https { verify_incoming = true }
  }
  acl {
    enabled = true token_ttl = "5s" down_policy = "extend-cache"
    tokens { default = "d" agent = "a" agent_recovery = "r" }
  }`;

test.each([OLD, NEW])("spelling %# gives the TLS and ACL options", async (text) => {
  const { agent, http } = await loadHcl(text);
  const files = { caFile: "ca", caPath: "cas", certFile: "c", keyFile: "k", minVersion: "TLSv1.3" };
  expect(agent.tls).toEqual({ ...files, verifyOutgoing: true, verifyServerHostname: true });
  expect(http.tls).toEqual({ ...files, verifyIncoming: true });
  expect(agent.acl).toEqual({
    enabled: true,
    tokenTtlMs: 5_000,
    downPolicy: "extend-cache",
    tokens: { default: "d", agent: "a", recovery: "r" },
  });
});

test("the new spelling wins within a file, a later file wins over both, and a protocol's block over the defaults", async () => {
  const tlsOf = async (...texts) => (await loadHcl(...texts)).agent.tls;
  expect(await tlsOf('tls { defaults { ca_file = "new" } } ca_file = "old"')).toEqual({ caFile: "new" });
  expect(await tlsOf(NEW, 'ca_file = "later"')).toMatchObject({ caFile: "later" });
  expect(await tlsOf('tls { internal_rpc { ca_file = "rpc" } }', 'ca_file = "all"')).toEqual({
    caFile: "rpc",
  });
  expect(await tlsOf("")).toBeUndefined();
  expect(await tlsOf('auto_encrypt { tls = true dns_san = ["a"] }')).toEqual({
    autoEncrypt: { dnsSans: ["a"] },
  });
});

test.each([
  ["lines", `${KEY}\n${OTHER_KEY}\n`],
  ["lines with a BOM and CRLF", `\ufeff${KEY}\r\n\r\n${OTHER_KEY}\r\n`],
  ["UTF-16", Buffer.from(`\ufeff${KEY}\r\n${OTHER_KEY}\r\n`, "utf16le")],
  ["Consul's keyring", JSON.stringify([KEY, OTHER_KEY], null, 2)],
])("G2: a key file of %s", async (_name, content) => {
  const { agent } = await loadHcl(`tsagent { encrypt_file = "${fileOf("keys", content)}" }`);
  expect(agent.encrypt).toEqual([KEY, OTHER_KEY]);
});

test.each([
  [`\n${KEY}\r\n# s3cr3t\r\n`, "line 3: the gossip key is not base64"],
  [JSON.stringify([KEY, "s3cr3tAA"]), "entry 2: a gossip key has 16, 24 or 32 bytes"],
])("a fault in a key file is placed, and not quoted (%#)", async (content, cause) => {
  const { message } = await loadHcl(`tsagent { encrypt_file = "${fileOf("keys", content)}" }`).catch(
    (error) => error,
  );
  expect(message).toContain(cause);
  expect(message).not.toContain("s3cr3t");
});

test("encrypt is the primary key, and a list adds to it", async () => {
  const { agent } = await loadHcl(`tsagent { encrypt_keys = ["${OTHER_KEY}", "${KEY}"] } encrypt = "${KEY}"`);
  expect(agent.encrypt).toEqual([KEY, OTHER_KEY]);
});

test("tokens come from files, and a later source wins either way", async () => {
  const inFile = `tsagent { token_files { agent = "${fileOf("token", "\ufefffrom-file\r\n")}" } }`;
  const outright = 'acl { tokens { agent = "outright" } }';
  expect((await loadHcl(outright, inFile)).agent.acl.tokens).toEqual({ agent: "from-file" });
  expect((await loadHcl(inFile, outright)).agent.acl.tokens).toEqual({ agent: "outright" });
});

test.each([
  ['"s3cr3t"\n', "the token is in quotes"],
  ["'s3cr3t' \r\n", "the token is in quotes"],
  ['{"SecretID":"s3cr3t"}', "holds a JSON object"],
])("a token file that holds %j is refused with the cause", async (content, cause) => {
  const text = `tsagent { token_files { default = "${fileOf("token", content)}" } }`;
  const { message } = await loadHcl(text).catch((error) => error);
  expect(message).toContain(cause);
  expect(message).not.toContain("s3cr3t");
});

test.each([
  ['encrypt = "s3cr3t!"', "not base64"],
  ['encrypt = "s3cr3tAA"', "this has 6"],
  ["encrypt = s3cr3t", "expected a value"],
  ['encrypt = ["s3cr3t"]', "expected a string"],
  ['encrypt = "s3cr3t', "no closing quote"],
  ['{"acl_token": "s3cr3t" "a": 1}', "comma is missing"],
  ['acl { tokens = "s3cr3t" }', "expected an object"],
  ['acl_token = "s3cr3t and more"', "one word"],
  ['tsagent { encrypt_file = "s3cr3t" }', "tsagent.encrypt_file: cannot read the file"],
  ['tsagent { token_files { default = "s3cr3t" } }', "cannot read the file"],
  ['retry_join = ["provider=aws secret_access_key=s3cr3t"]', "needs tag_key"],
])("the error for %s does not echo the secret", async (text, cause) => {
  const { message } = await loadHcl(text).catch((error) => error);
  expect(message).toContain(cause);
  expect(message).not.toContain("s3cr3t");
});

test("an empty secret file is a fault, and does not mean no secret", async () => {
  const path = fileOf("empty", "\n");
  await expect(loadHcl(`tsagent { encrypt_file = "${path}" }`)).rejects.toThrow("the file is empty");
  await expect(loadHcl(`tsagent { token_files { default = "${path}" } }`)).rejects.toThrow(
    "the file is empty",
  );
});
