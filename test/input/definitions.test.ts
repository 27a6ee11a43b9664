import { expect, test } from "vitest";
import { checkDefinition, REQUEST_BODY, serviceDefinition } from "../../src/input/definitions.js";
import { loadHcl } from "../config/samples.js";

const serviceFromApi = (body) => serviceDefinition(body, REQUEST_BODY);
const checkFromApi = (body) => checkDefinition(body, REQUEST_BODY);

test("a request body may use any case, snake_case, nanoseconds, nulls and empty blocks", () => {
  const body = {
    ID: "web-1",
    name: "web",
    Kind: "",
    Port: 80,
    Tags: null,
    enableTagOverride: true,
    tagged_addresses: { wan: { Address: "198.51.100.1" } },
    Proxy: { MeshGateway: {}, Expose: {} },
    Connect: {},
    Namespace: "default",
    Check: {},
    Checks: [
      { CheckID: "beat", TTL: 5e9, Timeout: "1s", Status: "", deregister_critical_service_after: "90m" },
    ],
  };
  expect(serviceFromApi(body)).toStrictEqual({
    name: "web",
    id: "web-1",
    port: 80,
    enableTagOverride: true,
    taggedAddresses: { wan: { address: "198.51.100.1", port: 0 } },
    checks: [
      { id: "beat", deregisterCriticalServiceAfterMs: 5_400_000, probe: { kind: "ttl", ttlMs: 5_000 } },
    ],
  });
});

test.each([
  [
    { HTTP: "http://a", Method: "POST", TLSSkipVerify: true },
    { kind: "http", url: "http://a", method: "POST", tlsSkipVerify: true },
  ],
  [
    { TCP: "a:1", TCPUseTLS: true, Timeout: "2s" },
    { kind: "tcp", address: "a:1", useTls: true, timeoutMs: 2_000 },
  ],
  [{ UDP: "a:1" }, { kind: "udp", address: "a:1" }],
  [
    { TCP: "a:1", HTTP: "http://a" },
    { kind: "http", url: "http://a" },
  ],
  [
    { GRPC: "a:1/b", TLSServerName: "c" },
    { kind: "grpc", target: "a:1/b", tlsServerName: "c" },
  ],
  [{ H2PING: "a:1" }, { kind: "h2ping", address: "a:1", useTls: true }],
  [
    { H2PING: "a:1", H2PingUseTLS: false },
    { kind: "h2ping", address: "a:1", useTls: false },
  ],
  [{ ScriptArgs: ["true"] }, { kind: "script", args: ["true"] }],
])("%j", (fields, probe) => {
  expect(checkFromApi({ ...fields, Interval: "1s" }).probe).toStrictEqual({ ...probe, intervalMs: 1_000 });
});

test.each([
  [{ Port: 80 }, "Missing service name"],
  [{ Name: "a", Port: "80" }, "Port: expected a whole number, got a string. Remove the quotes"],
  [{ Name: "a", Tgas: [] }, 'Tgas: unknown key. Did you mean "tags"?'],
  [{ Name: "a", Check: { TTL: "5" } }, 'Check.TTL: invalid duration "5"'],
  [{ Name: "a", Check: { HTTP: "http://a" } }, "Interval must be > 0"],
  [{ Name: "a", Check: { TTL: "1s", Interval: "1s" } }, "cannot both be specified"],
  [{ Name: "a", Check: { TCP: "a:1", AliasNode: "n", Interval: "1s" } }, "Interval cannot be set for Alias"],
  [{ Name: "a", Checks: [{ Notes: "x" }] }, "Checks[0]: TTL must be > 0"],
  [{ Name: "a", Check: { DockerContainerID: "f9", Args: ["x"] } }, "Docker checks are not supported"],
  [{ Name: "a", Connect: { SidecarService: {} } }, "service mesh (Connect) is not supported"],
  [{ Name: "a", Kind: "connect-proxy" }, "service mesh (Connect) is not supported"],
  [{ Name: "a", Namespace: "team" }, "Enterprise"],
  [{ Name: "a", constructor: 1 }, "unknown key"],
  [[], "expected an object, got a list"],
])("%j is refused", (body, message) => {
  expect(() => serviceFromApi(body)).toThrow(message);
});

test("a file's dialect has no nanoseconds and no CamelCase, and numbers its checks as Consul does", async () => {
  await expect(loadHcl('check { name = "a", ttl = 10 }')).rejects.toThrow(
    'expected a duration such as "10s"',
  );
  await expect(loadHcl('service { name = "a", enableTagOverride = true }')).rejects.toThrow(
    'Did you mean "enable_tag_override"?',
  );
  const { agent } = await loadHcl(
    'service { name = "a" check { ttl = "1s" } checks { alias_service = "b" } }',
  );
  expect(agent.services[0].checks.map((check) => check.probe.kind)).toEqual(["alias", "ttl"]);
});
