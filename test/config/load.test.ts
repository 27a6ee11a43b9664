import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { loadConfig } from "../../src/config/load.js";
import { fileOf, folderOf, KEY, loadHcl, sample } from "./samples.js";

async function loadFile(name, content) {
  const { paths, filesSetting, ...settings } = await loadConfig([{ path: fileOf(name, content) }]);
  return settings;
}

test("JSON and HCL give the same settings", async () => {
  const settings = await loadFile("a.json", sample("json"));
  expect(await loadFile("a.hcl", sample("hcl"))).toEqual(settings);
  expect(settings).toMatchObject({
    agent: {
      node: "web-1",
      datacenter: "east",
      join: ["consul.internal", "10.0.0.2:9301"],
      encrypt: [KEY],
      nodeMeta: { rack: "Zürich 4" },
      services: [
        {
          name: "web",
          checks: [{ probe: { kind: "http", intervalMs: 10_000 } }, { probe: { ttlMs: 90_000 } }],
        },
        { name: "metrics", port: 9100 },
      ],
      checks: [{ id: "disk", notes: "Two\nlines\n" }],
    },
    http: { listeners: [{ host: "127.0.0.1", port: 9500 }] },
    dns: undefined,
    log: { level: "warn" },
    watches: [{ type: "key", key: "web/motd", handler: { args: ["/usr/bin/reload", "--now"] } }],
    ignoredKeys: ["ui", "connect"],
  });
});

describe.each(["json", "hcl"] as const)("G2: %s as people save it", (format) => {
  const utf16 = (text) => Buffer.from(text, "utf16le");
  test.each(
    Object.entries({
      "with a BOM": (text) => `\ufeff${text}`,
      "with CRLF": (text) => text.replaceAll("\n", "\r\n"),
      "with CR": (text) => text.replaceAll("\n", "\r"),
      "with no last newline": (text) => text.trimEnd(),
      "as UTF-16 LE with CRLF": (text) => utf16(`\ufeff${text.replaceAll("\n", "\r\n")}`),
      "as UTF-16 BE": (text) => utf16(`\ufeff${text}`).swap16(),
      "with other key case": (text) =>
        text.replace(/node_name|retry_join|services|interval|tokens/g, (key) => key.toUpperCase()),
    }),
  )("%s", async (_name, save) => {
    const name = `a.${format}`;
    expect(await loadFile(name, save(sample(format)))).toEqual(await loadFile(name, sample(format)));
  });

  test("a one-byte encoding is refused and not guessed at", async () => {
    const loading = loadFile(`a.${format}`, Buffer.from(sample(format), "latin1"));
    await expect(loading).rejects.toThrow(`a.${format}: it is not UTF-8`);
  });

  test("so is UTF-16 with no BOM", async () => {
    await expect(loadFile(`a.${format}`, utf16(format === "json" ? "{}" : "a = 1"))).rejects.toThrow(
      "Save it as UTF-8",
    );
  });
});

test("a directory merges in name order: later scalars win, lists append and maps overlay", async () => {
  const folder = folderOf({
    "b.JSON": {
      node_name: "b",
      retry_join: ["b"],
      node_meta: { y: "b" },
      service: { name: "b" },
      ports: { dns: 53 },
    },
    "a.hcl":
      'node_name = "a" retry_join = ["a"] node_meta { x = "a" y = "a" } service { name = "a" } ports { http = 1 }',
    "empty.json": "",
    "notes.txt": "not a config",
    "..data/c.json": { node_name: "c" },
  });
  symlinkSync("..data/c.json", join(folder, "c.json"));
  expect(await loadConfig([{ path: folder }])).toMatchObject({
    agent: {
      node: "c",
      join: ["a", "b"],
      nodeMeta: { x: "a", y: "b" },
      services: [{ name: "a" }, { name: "b" }],
    },
    http: { listeners: [{ port: 1 }] },
    dns: { listen: [{ port: 53 }] },
    skippedFiles: [
      { path: join(folder, "notes.txt") },
      { path: join(folder, "empty.json"), reason: "it is empty" },
    ],
  });
});

test("a repeated key in JSON adds up, where JSON.parse would lose the first", async () => {
  const { agent } = await loadFile("a.json", '{"service": {"name": "a"}, "service": {"name": "b"}}');
  expect(agent.services).toEqual([{ name: "a" }, { name: "b" }]);
});

test("a file that cannot be used is named with the reason", async () => {
  const path = fileOf("consul.conf", 'node_name = "a"');
  await expect(loadConfig([{ path }])).rejects.toThrow("consul.conf: name it .json or .hcl");
  expect((await loadConfig([{ path, format: "hcl" }])).agent.node).toBe("a");
  await expect(loadConfig([{ path: `${path}.json` }])).rejects.toThrow("there is no such file");
  await expect(loadFile("big.json", Buffer.alloc(17 * 2 ** 20, " "))).rejects.toThrow("larger than 16 MiB");
});

test.each([
  ['\n  retry_jion = ["a"]', 'a.hcl:2:3: retry_jion: unknown key. Did you mean "retry_join"?'],
  ["acl {\n  tokens { agnet = 1 }\n}", 'a.hcl:2:12: acl.tokens.agnet: unknown key. Did you mean "agent"?'],
  ['retry_join = "a"', "a.hcl:1:1: retry_join: expected a list, got a string. Put it in square brackets"],
  ['services = [{ name = "a" },\n { port = 1 }]', "a.hcl:2:2: services[1]: Missing service name"],
  ["ports { http = 70000 }", "ports.http: must be at most 65535"],
  ['bind_addr = "localhost"', 'bind_addr: "localhost" is not an IP address'],
  ['advertise_addr = "0.0.0.0"', "cannot reach us at 0.0.0.0"],
  ['retry_join = ["http://a"]', "with no scheme"],
  ['http_config { allow_write_http_from = ["10/8"] }', "is not a network"],
  ['unix_sockets { user = "no such user" }', "there is no such user"],
  ['log_level = "loud"', "must be one of trace, debug"],
  ["ports { https = 8501 }", "needs cert_file and key_file"],
  ['watches = [{ type = "key", args = ["x"] }]', 'a key watch needs "key"'],
  ['watches = [{ type = "nodes", key = "a", args = ["x"] }]', 'a nodes watch takes no "key"'],
  ['watches = [{ type = "nodes" }]', "exactly one of"],
  ['watches = [{ type = "nodes", handler_type = "http" }]', "needs an http:// or https:// URL"],
])("G1: %j is refused with its place", async (text, message) => {
  await expect(loadHcl(text)).rejects.toThrow(message);
});

test.each([
  ["server = true", "server mode"],
  ["bootstrap_expect = 3", "server mode"],
  ['retry_join = ["provider=azure tag_name=a"]', "exec=COMMAND"],
  ['service { name = "a" connect { sidecar_service {} } }', "service mesh"],
  ['watches = [{ type = "connect_leaf" }]', "service mesh"],
  ["audit { enabled = true }", "Enterprise"],
  ['segment = "a"', "Enterprise"],
])("%s stops the start, by name", async (text, feature) => {
  await expect(loadHcl(text)).rejects.toMatchObject({
    code: "UNSUPPORTED",
    message: expect.stringContaining(feature),
  });
});

test("those keys pass while they ask for nothing, and harmless ones are listed once", async () => {
  const text = `server = false bootstrap_expect = 0 disable_remote_exec = true
    ports { grpc = -1 } limits { rpc_rate = -1 } telemetry { disable_hostname = true } acl { policy_ttl = "1m" }`;
  expect((await loadHcl(text, text)).ignoredKeys).toEqual(["telemetry", "acl.policy_ttl"]);
});

test("templates are worked out, unless a later source overrides them", async () => {
  const loopback = '"{{ GetAllInterfaces | include \\"network\\" \\"127.0.0.1/32\\" | attr \\"address\\" }}"';
  const missing = 'bind_addr = "{{ GetInterfaceIP \\"no-such-interface\\" }}"';
  await expect(loadHcl(missing)).rejects.toThrow("a.hcl:1:1: bind_addr: the template matches no address");
  expect((await loadHcl(missing, `bind_addr = ${loopback}`)).agent.bind).toBe("127.0.0.1");
});

test("client_addr, addresses and ports decide what listens", async () => {
  const { http, dns } = await loadHcl(`client_addr = "127.0.0.2 ::1" ports { https = 8501 dns = 53 }
    addresses { http = "unix:///run/a.sock" dns = "127.0.0.3" } unix_sockets { mode = "0660" }
    cert_file = "c" key_file = "k"`);
  expect(http.listeners).toEqual([
    { path: "/run/a.sock", mode: 0o660 },
    { host: "127.0.0.2", port: 8501, secure: true },
    { host: "::1", port: 8501, secure: true },
  ]);
  expect(dns.listen).toEqual([{ host: "127.0.0.3", port: 53 }]);
  expect((await loadHcl('unix_sockets { user = "root" }')).socketOwner).toEqual({ uid: 0, gid: -1 });
  expect((await loadHcl("ports { http = -1 }")).http).toBeUndefined();
});
