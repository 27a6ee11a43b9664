import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import ts from "typescript";
import { expect, test } from "vitest";
import { needingRestart } from "../../src/cli/check-settings.js";
import { DECLARATIONS } from "../../src/config/keys.js";
import { readOptions } from "../../src/library/input/options.js";
import { asLibraryOption } from "../../src/library/wording.js";
import { KEY, loadHcl } from "./samples.js";

/** Each is one slip: a file, a text in it, what it becomes, and the name that the compiler's message must hold. */
const SLIPS = [
  ["agent/options.ts", "nodeId?:", "coreOnly?: boolean; nodeId?:", "coreOnly"],
  ["dns/options.ts", "altDomain?:", "dnsOnly?: boolean; altDomain?:", "dnsOnly"],
  ["options/listeners.ts", 'key: "http_config.block_endpoints", ', "", "'key'"],
  ["config/host-options.ts", 'key: "pid_file", library: false,', 'key: "pid_file",', "'library'"],
  [
    "config/host-options.ts",
    'key: "watches", library: false, reloads: true,',
    'key: "watches", library: false,',
    "'reloads'",
  ],
  [
    "config/host-options.ts",
    'key: "addresses.dns", library: false, reloads: false, flag: false',
    'key: "addresses.dns", library: false, reloads: false',
    "'flag'",
  ],
  ["options/listeners.ts", 'useCache: { type: "boolean"', 'useCache: { type: "ip"', '"ip"'],
  ["library/types/options.ts", "discardCheckOutput?: boolean;", "", "discardCheckOutput"],
  ["library/types/services.ts", "tcpUseTls?: boolean;", "", "tcpUseTls"],
  ["library/types/services.ts", "enableTagOverride?:", "publicOnly?: 1; enableTagOverride?:", "publicOnly"],
  ["catalog/definitions.ts", "enableTagOverride?:", "newOfService?: 1; enableTagOverride?:", "newOfService"],
  ["catalog/definitions.ts", "outputMaxSize?:", "newOfCheck?: 1; outputMaxSize?:", "newOfCheck"],
  ["catalog/definitions.ts", "disableRedirects?:", "newOfProbe?: 1; disableRedirects?:", "newOfProbe"],
];

/** The compiler reports one fault of a table at a time, so each slip is compiled alone. */
const parsed = new Map();
function errorsWith(file: string, from: string, to: string) {
  const options = {
    strict: true,
    module: ts.ModuleKind.NodeNext,
    target: ts.ScriptTarget.ES2023,
    lib: ["lib.es2023.d.ts"],
    types: [],
  };
  const changed = resolve("src", file);
  const host = ts.createCompilerHost(options);
  host.getSourceFile = (name, version) => {
    if (name !== changed && parsed.has(name)) return parsed.get(name);
    const text = readFileSync(name, "utf8");
    if (name === changed) return ts.createSourceFile(name, text.replace(from, to), version);
    return parsed.set(name, ts.createSourceFile(name, text, version)).get(name);
  };
  const seams = [
    "options/agent",
    "options/listeners",
    "config/host-options",
    "input/definition-fields",
    "library/input/public-names",
  ].map((name) => resolve("src", `${name}.ts`));
  const program = ts.createProgram(seams, options, host);
  return seams
    .flatMap((name) => program.getSemanticDiagnostics(program.getSourceFile(name)))
    .map(({ messageText }) => ts.flattenDiagnosticMessageText(messageText, "\n"))
    .join("\n");
}

test("the declarations compile as they are", { timeout: 60_000 }, () => {
  expect(errorsWith("agent/options.ts", "", "")).toBe("");
});

test.each(SLIPS)("a slip in %s at %j does not compile", { timeout: 60_000 }, (file, from, to, named) => {
  expect(errorsWith(file, from, to)).toContain(named);
});

test("the library and a config file give the same options", async () => {
  const { agent } =
    await loadHcl(`tagged_addresses { a = "10.0.0.1" } advertise_addr_wan = "10.0.0.2" retry_max = 3
    reconnect_timeout = "9h" disable_coordinates = true disable_keyring_file = true check_output_max_size = 9
    discard_check_output = true use_streaming_backend = false acl { enable_token_persistence = true tokens { default = "t" } }
    retry_join = ["a"] ca_file = "/ca" verify_server_hostname = false`);
  const { setup } = readOptions({
    taggedAddresses: { a: "10.0.0.1" },
    advertiseWan: "10.0.0.2",
    retryMax: 3,
    reconnectTimeout: "9h",
    disableCoordinates: true,
    disableKeyringFile: true,
    checkOutputMaxSize: 9,
    discardCheckOutput: true,
    useStreamingBackend: false,
    acl: { enableTokenPersistence: true, tokens: { default: "t" } },
    join: "a",
    tls: { caFile: "/ca", verifyServerHostname: false },
  });
  expect(setup.agent).toEqual(agent);
  expect(agent).toMatchObject({ retryMax: 3, reconnectTimeoutMs: 32_400_000, acl: { persistTokens: true } });
  expect(agent.tls).toStrictEqual({ caFile: "/ca", verifyServerHostname: false });
});

test("a reload's warning names the config keys that it does not apply, and no others", async () => {
  const wanted = await loadHcl(`node_name = "b" bind_addr = "127.0.0.2" encrypt = "${KEY}" ports { http = 1 }
    gossip_lan { probe_interval = "2s" } acl_ttl = "1s" log_json = true
    log_level = "warn" node_meta { a = "b" } acl_token = "t" service { name = "web" } discovery_max_stale = "1s"`);
  expect(needingRestart(await loadHcl(""), wanted).sort()).toEqual([
    "acl.token_ttl",
    "bind_addr",
    "encrypt",
    "gossip_lan.probe_interval",
    "log_json",
    "node_name",
    "ports.http",
  ]);
});

test("advice names a setting in the library as its declaration does", () => {
  const worded = DECLARATIONS.filter(({ key, library }) => library && asLibraryOption(key) !== "`undefined`");
  expect(worded.length).toBeGreaterThan(5);
  for (const { key, library } of worded) expect(asLibraryOption(key)).toBe(`\`${library}\``);
});
