import { writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { readCheck, readService } from "../../src/library/input/definitions.js";
import { readOptions } from "../../src/library/input/options.js";
import { tempDir } from "../support/temp.js";

const KEY = Buffer.alloc(32, 7).toString("base64");

function secretFile(content: string) {
  const file = join(tempDir(), "secret");
  writeFileSync(file, content);
  return { file };
}

const refusal = (code: string, message: string) =>
  expect.objectContaining({ code, message: expect.stringContaining(message) });

afterEach(() => void vi.unstubAllEnvs());

test.each([
  [{ dataCenter: "dc2" }, 'options.dataCenter: unknown option. Did you mean "datacenter"?'],
  [{ tls: { ca_file: "ca.pem" } }, 'options.tls.ca_file: unknown option. Did you mean "caFile"?'],
  [{ constructor: 1 }, "options.constructor: unknown option"],
  ["consul.internal", "options: expected an object"],
  [{ join: [8301] }, "options.join[0]: expected a string"],
  [{ port: "8301" }, "options.port: expected a whole number"],
  [{ bind: "localhost" }, "options.bind: expected an IP"],
  [{ retryInterval: "5" }, 'options.retryInterval: invalid duration "5"'],
  [{ retryInterval: NaN }, "options.retryInterval: a duration is from 0"],
  [{ encrypt: "c2hvcnQ=" }, "options.encrypt: a gossip key has 16, 24 or 32 bytes"],
  [
    { acl: { tokens: { agent: { file: "/no/such/file" } } } },
    "options.acl.tokens.agent.file: cannot read the file",
  ],
  [{ http: { path: "/run/consul.sock", port: 8500 } }, "options.http: give a path, or a host and a port"],
  [{ logger: { info() {} } }, "options.logger: expected an object with the methods"],
])("the options %j are refused", (options, message) => {
  expect(() => readOptions(options)).toThrow(refusal("INVALID_CONFIG", message));
});

test("options map onto the core's, and open no listener unless asked", () => {
  const { setup } = readOptions({
    join: "consul.internal",
    node: undefined,
    retryInterval: "2s",
    gossipLan: { probeInterval: 2_000 },
    encrypt: secretFile(`${KEY}\n`),
    tls: { caFile: "ca.pem", autoEncrypt: true },
    enableLocalScriptChecks: true,
    dns: false,
  });
  expect(setup).toMatchObject({ http: undefined, dns: undefined, logLevel: undefined });
  expect(setup.agent).toMatchObject({
    join: ["consul.internal"],
    retryIntervalMs: 2_000,
    gossip: { probeIntervalMs: 2_000 },
    encrypt: [KEY],
    tls: { caFile: resolve("ca.pem"), autoEncrypt: {} },
    scriptChecks: "local",
  });
  expect(readOptions({ http: true, dns: true }).setup).toMatchObject({
    http: { listeners: [{ host: "127.0.0.1", port: 8500 }] },
    dns: { listen: [{ host: "127.0.0.1", port: 8600 }] },
  });
});

test("the default token is the option's, else the environment's file, else its variable", () => {
  const defaultToken = (options?: object) => readOptions(options).setup.agent.acl.tokens.default;
  vi.stubEnv("CONSUL_HTTP_TOKEN_FILE", "");
  vi.stubEnv("CONSUL_HTTP_TOKEN", "variable");
  expect(defaultToken()).toBe("variable");
  vi.stubEnv("CONSUL_HTTP_TOKEN_FILE", secretFile("file\n").file);
  expect(defaultToken()).toBe("file");
  expect(defaultToken({ acl: { tokens: { default: "option" } } })).toBe("option");
});

const run = () => {};

test.each([
  [{}, "Missing service name"],
  [{ name: "web", prot: 80 }, 'service.prot: unknown option. Did you mean "port"?'],
  [{ name: "web", port: 70_000 }, "the port must be a whole number from 0 to 65535"],
  [{ name: "web", tags: "v1" }, "service.tags: expected a list"],
  [{ name: "web", check: { TTL: "5s" } }, 'service.check.TTL: unknown option. Did you mean "ttl"?'],
  [{ name: "web", check: {} }, "service.check: a check needs one of ttl, http"],
  [{ name: "web", check: { ttl: -1 } }, "service.check.ttl: a duration is from 0"],
  [{ name: "web", check: { ttl: 1e300 } }, "service.check.ttl: a duration is from 0"],
  [{ name: "web", check: { run } }, "service.check: a check with run needs an interval"],
  [{ name: "web", checks: [{ run, ttl: 1, interval: 1 }] }, "service.checks[0]: a check is of one kind"],
  [{ name: "web", check: { run: "true", interval: 1 } }, "service.check.run: expected a function"],
  [{ name: "web", check: { tcp: "localhost:80" } }, "Interval must be > 0"],
])("the service %j is refused", (service, message) => {
  expect(() => readService(service)).toThrow(refusal("INVALID_ARGUMENT", message));
});

test("a function is a TTL check to the agent, and other kinds are Consul's", () => {
  const { checks } = readService({
    name: "web",
    check: { run, interval: "5s", timeout: 2_000 },
    checks: [{ http: "https://localhost/", interval: "1s", tlsSkipVerify: true }],
  });
  expect(checks).toMatchObject([
    {
      definition: { id: "service:web:1", probe: { kind: "ttl", ttlMs: 8_000 } },
      function: { run, intervalMs: 5_000, timeoutMs: 2_000 },
    },
    { definition: { id: "service:web:2", probe: { kind: "http", intervalMs: 1_000, tlsSkipVerify: true } } },
  ]);
  expect(readCheck({ name: "disk", ttl: 1_500 }).definition).toMatchObject({
    id: "disk",
    probe: { ttlMs: 1_500 },
  });
});
