import { join } from "node:path";
import { expect, test } from "vitest";
import { loadConfig } from "../../src/config/load.js";
import { runCli } from "../support/cli.js";
import { folderOf, KEY, loadHcl } from "./samples.js";

test.each([
  ["server = true", "server = false"],
  ["bootstrap_expect = 3", "bootstrap_expect = 0"],
  ['partition = "a"', 'partition = "default"'],
  ['encrypt = "PLACEHOLDER"', `encrypt = "${KEY}"`],
  ['log_level = "loud"', 'log_level = ""'],
  ['acl_ttl = "soon"', 'acl { token_ttl = "1s" }'],
  ['tls { defaults { tls_cipher_suites = "RC4" } }', 'tls_cipher_suites = ""'],
])("%s is refused unless %s comes later", async (bad, good) => {
  await expect(loadHcl(bad, good)).resolves.toBeDefined();
  await expect(loadHcl(good, bad)).rejects.toThrow(/^a\.hcl:1:\d+: /);
  await expect(loadHcl(bad, bad)).rejects.toThrow(/^a\.hcl:1:\d+: /);
});

test("a value of the wrong type is refused whatever comes later, because a list would lose it", async () => {
  await expect(loadHcl('retry_join = "a"', 'retry_join = ["b"]')).rejects.toThrow("square brackets");
});

test.each([
  ["ports { grpc = 8502 grpc_tls = 8503 }", ["ports.grpc", "ports.grpc_tls"]],
  ["ports { grpc = 8502 } ports { grpc = -1 }", []],
  ['retry_join_wan = ["a"] disable_remote_exec = false', ["retry_join_wan", "disable_remote_exec"]],
  ['default_intention_policy = "deny" ae_interval = "1m"', ["default_intention_policy", "ae_interval"]],
  ["tls { https { use_auto_cert = true } }", ["tls.https.use_auto_cert"]],
  ['retry_max = -1 tls_min_version = "" acl { down_policy = "" }', []],
  ['service { name = "consul" }', ['the service "consul"']],
  ["raft_prevote_disabled = true", ["raft_prevote_disabled"]],
  ["ports { https = 8501 }", ["ports.https (there is no certificate)"]],
])("%s starts, and %j is listed as ignored", async (text, ignoredKeys) => {
  const loaded = await loadConfig([{ name: "a.hcl", text, format: "hcl" }], { asConsul: true });
  expect(loaded.ignoredKeys).toEqual(ignoredKeys);
  expect(loaded.agent.services ?? []).toEqual([]);
  expect(loaded.http.listeners).toEqual([{ host: "127.0.0.1", port: 8500 }]);
});

test.each(["", "_wan", "_ipv4", "_ipv6", "_wan_ipv4", "_wan_ipv6"])(
  "advertise_addr%s has its default, with a notice, where its template matches nothing",
  async (suffix) => {
    const { agent, ignoredKeys } = await loadHcl(`advertise_addr${suffix} = "{{ GetInterfaceIP \`none\` }}"`);
    expect(agent).toEqual((await loadHcl("")).agent);
    expect(ignoredKeys).toEqual([
      `advertise_addr${suffix} (the template matches no address of this machine)`,
    ]);
  },
);

const NO_MATCH = '"{{ GetInterfaceIP `none` }}"';
const loadAsConsul = (text: string) =>
  loadConfig([{ name: "a.hcl", text, format: "hcl" }], { asConsul: true });

test.each([
  [`addresses { http = ${NO_MATCH} }`, "", "addresses.http"],
  [`addresses { dns = ${NO_MATCH} }`, "", "addresses.dns"],
  [`client_addr = ${NO_MATCH}`, "ports { http = -1, dns = -1 }", "client_addr"],
  [`recursors = [${NO_MATCH}, "127.0.0.2"]`, 'recursors = ["127.0.0.2"]', "recursors[0]"],
  [`retry_join = ["a", ${NO_MATCH}]`, 'retry_join = ["a"]', "retry_join[1]"],
  ['retry_join = ["$SERVER", "a"]', 'retry_join = ["a"]', "retry_join[0]"],
])(
  "tsagent agent takes %s for %j with a notice, and the other commands refuse it",
  async (text, same, key) => {
    const [{ agent, http, dns, ignoredKeys }, expected] = await Promise.all([text, same].map(loadAsConsul));
    expect([agent, http, dns]).toEqual([expected.agent, expected.http, expected.dns]);
    expect(ignoredKeys).toEqual([expect.stringContaining(`${key} (`)]);
    await expect(loadHcl(text, "ports { dns = 8600 }")).rejects.toThrow(`${key}: `);
  },
);

test("tsagent agent does not bind to every interface for want of the one that was named", async () => {
  await expect(loadAsConsul(`bind_addr = ${NO_MATCH}`)).rejects.toThrow("matches no address");
});

test("a rate may be a fraction, but not text", async () => {
  expect((await loadHcl("limits { rpc_rate = 0.5 }")).agent.rpcRate).toBe(0.5);
  await expect(loadHcl('limits { rpc_rate = "0.5" }')).rejects.toThrow(
    "a number, got a string. Remove the quotes",
  );
});

test("validate takes a service's file alone, and says what it will need to start", async () => {
  const cwd = folderOf({
    "cache.hcl": 'service { name = "cache", check { args = ["true"], interval = "5s" } }',
    "disk.hcl": '\ncheck { name = "disk", service_id = "db", ttl = "5s" }',
  });
  const { code, stdout } = await runCli(["validate", "."], { cwd });
  expect(code).toBe(0);
  expect(stdout).toMatch(
    /cache\.hcl:1:\d+: service: Scripts are disabled.*\n.*disk\.hcl:2:\d+: check: .*"db"/,
  );

  const started = await runCli(["join", "127.0.0.1:1", "--config-file", join(cwd, "cache.hcl")]);
  expect(started.stderr).toMatch(/cache\.hcl:1:\d+: service: Scripts are disabled/);
});

test.each([
  [
    'services = [{ name = "a" }, { name = "b", port = 70000 }]',
    /b\.hcl:1:\d+: services\[1\]: service "b": the port/,
  ],
  ['service { name = "WEB" }', /b\.hcl:1:\d+: service: the service IDs "WEB" and "web" differ only in case/],
  ['check { ttl = "5s" }', /b\.hcl:1:\d+: check: Missing check name/],
  ["auto_config { enabled = true }", /^tsagent: b\.hcl: auto_config needs/],
  ['tsagent { login { method = "a" } }', /^tsagent: b\.hcl: a login needs/],
  ['node_id = "7"', /^tsagent: b\.hcl: node_id: the node ID "7" must be a UUID/],
  [
    'http_config { response_headers { "a b" = "c" } }',
    /^tsagent: b\.hcl: http_config\.response_headers: Header/,
  ],
])("validate names the file and the item of %s", async (text, message) => {
  const cwd = folderOf({ "a.hcl": 'node_id = "" service { name = "web" }', "b.hcl": text });
  const { code, stderr } = await runCli(["validate", "a.hcl", "b.hcl"], { cwd });
  expect(stderr).toMatch(message);
  expect(code).not.toBe(0);
});

test.each([
  ["join", "provider=aws", "tag_key=a", "secret_access_key=s3cr3t"],
  ["join", "secret_access_key=s3cr3t"],
  ["agent", "-retry-join", "provider=gce", "credentials=s3cr3t"],
  ["bench", "provider=aws tag_key=a secret_access_key=s3cr3t"],
])("%s %s, mistyped or out of place, is refused without its secret", async (...args) => {
  const { code, output } = await runCli(args);
  expect(code).not.toBe(0);
  expect(output).toMatch(/^tsagent: /);
  expect(output).not.toContain("s3cr3t");
});
