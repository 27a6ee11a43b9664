import { expect, test } from "vitest";
import { resolveSettings } from "../../src/agent/settings.js";
import { localNode, ttlService } from "../support/local-node.js";

const ttl = { kind: "ttl", ttlMs: 10_000 } as const;
const script = { kind: "script", args: ["true"], intervalMs: 1e9 } as const;

test.each([
  [{ name: "" }, /Missing service name/],
  [{ name: "consul" }, /belongs to the servers/],
  [{ name: "web", port: 70_000 }, /port must be/],
  [{ name: "web", port: "80" }, /port must be/],
  [{ name: "web", tags: [1] }, /tag must be a string/],
  [{ name: "web\0" }, /NUL/],
  [{ name: "web", taggedAddresses: { "\ud800": { address: "a", port: 1 } } }, /broken Unicode/],
  [{ name: "web", address: "0.0.0.0" }, /Invalid service address/],
  [{ name: "web", meta: { "consul-x": "" } }, /reserved/],
  [{ name: "web", meta: { "a b": "" } }, /letters, digits/],
  [{ name: "web", weights: { passing: 0, warning: 1 } }, /Invalid Weights/],
  [{ name: "web", tags: ["x".repeat(200_000)] }, /larger than/],
  [{ name: "web", id: ".." }, /drop from a path/],
  [ttlService("web", 1, { id: "." }), /drop from a path/],
  [{ name: "web", id: "x".repeat(17_000) }, /longer than/],
  [{ name: "web", tags: ["x".repeat(100_000)], checks: Array(90).fill({ probe: ttl }) }, /with its checks/],
  [ttlService("web", 0), /TTL must be > 0/],
  [ttlService("web", 1, { status: "fine" }), /Invalid check status/],
  [ttlService("web", 1, { id: "serfHealth" }), /belongs to the servers/],
  [{ name: "web", checks: [{ probe: { kind: "tcp", address: "x:1" } }] }, /Interval must be > 0/],
  [
    {
      name: "web",
      checks: [
        { id: "a", probe: ttl },
        { id: "a", probe: ttl },
      ],
    },
    /same ID/,
  ],
])("bad service %# is refused with %s and changes nothing", async (definition, reason) => {
  const { registry, local } = localNode();
  await expect(registry.registerService(definition, "api")).rejects.toThrow(reason);
  expect([local.services.size, local.checks.size]).toEqual([0, 0]);
});

test("a service cannot grow past what can be sent by later checks or later tags", async () => {
  const { registry } = localNode();
  const tags = ["x".repeat(100_000)];
  await registry.registerService({ name: "a", tags, checks: Array(82).fill({ probe: ttl }) }, "api");
  await expect(registry.registerCheck({ name: "c", serviceId: "a", probe: ttl }, "api")).rejects.toThrow(
    /larger/,
  );
  await registry.registerService({ name: "b", checks: Array(90).fill({ probe: ttl }) }, "api");
  await expect(registry.registerService({ name: "b", tags }, "api")).rejects.toThrow(/larger/);
});

test("checks get Consul's IDs, and stay when their service is registered again without them", async () => {
  const { registry, local } = localNode();
  await registry.registerService({ name: "web", id: "w1", checks: [{ probe: ttl }, { probe: ttl }] }, "api");
  await registry.registerService({ name: "web", id: "w1", tags: ["v2"] }, "api");
  expect(local.checksOf("w1").map(({ entry }) => [entry.CheckID, entry.ServiceTags])).toEqual([
    ["service:w1:1", ["v2"]],
    ["service:w1:2", ["v2"]],
  ]);
});

test.each([
  ["off", "config", false],
  ["local", "library", true],
  ["local", "api", false],
  ["all", "api", true],
])("with script checks %s, one from %s is allowed: %s", async (scriptChecks, source, allowed) => {
  const { registry, local } = localNode({ scriptChecks });
  await registry.registerCheck({ name: "s", probe: script }, source).catch(() => {});
  expect(local.checks.has("s")).toBe(allowed);
});

test("a TTL lapses with its last output, and registering again is no heartbeat", async () => {
  const node = localNode();
  await node.registry.registerService(ttlService("web", 10_000), "api");
  await node.advance(4_000);
  await node.pass("fine");
  await node.advance(9_999);
  await node.registry.registerService(ttlService("web", 10_000), "api");
  expect(node.statusOf("service:web")).toBe("passing");
  await node.advance(1);
  expect(node.listed().checks.get("service:web")).toMatchObject({
    Status: "critical",
    Output: "TTL expired (last output before timeout follows): fine",
  });
});

test.each([-3_600_000, 3_600_000])("E6: a wall clock that jumps by %d ms moves no TTL", async (jumpMs) => {
  const node = localNode({ services: [ttlService("web", 10_000)] });
  await node.pass();
  node.clock.wallOffsetMs += jumpMs;
  await node.advance(9_999);
  expect(node.statusOf("service:web")).toBe("passing");
  await node.advance(1);
  expect(node.statusOf("service:web")).toBe("critical");
});

test("output is cut at 4096 bytes", async () => {
  const node = localNode({ services: [ttlService()] });
  await node.pass("é".repeat(3000));
  expect(node.local.checks.get("service:web")!.entry.Output).toBe(
    `${"é".repeat(2048)} ... (captured 4096 of 6000 bytes)`,
  );
});

test("a critical service is removed no sooner than a minute after its first critical result", async () => {
  const reapable = (name) => ttlService(name, 3_600_000, { deregisterCriticalServiceAfterMs: 1_000 });
  const node = localNode({ services: [reapable("web"), reapable("silent"), reapable("healed")] });
  const reaped = [];
  node.registry.reaped.on((id) => reaped.push(id));
  for (const id of ["service:web", "service:healed"])
    await node.registry.updateCheck(id, { status: "critical", output: "" });
  await node.advance(60_000);
  await node.pass("", "service:healed");
  expect(reaped).toEqual([]);
  await node.advance(30_000);
  expect(reaped).toEqual(["web"]);
  expect([...node.listed().services.keys()]).toEqual(["silent", "healed"]);
});

test("maintenance outlasts a registration that replaces the checks", async () => {
  const node = localNode({ services: [{ name: "web" }] });
  await node.registry.setMaintenance("web", { enable: true, reason: "deploy" }, "api");
  await node.registry.registerService({ name: "web" }, "api", true);
  await node.advance();
  expect(node.listed().checks.get("_service_maintenance:web")).toMatchObject({
    Status: "critical",
    Notes: "deploy",
  });
  await node.registry.setMaintenance("web", { enable: false }, "api");
  await node.advance();
  expect([...node.listed().checks.keys()]).toEqual(["serfHealth"]);
});

test("a reload replaces the configured entries, keeps results and spares the API's", async () => {
  const node = localNode({ services: [ttlService("web"), ttlService("old")] });
  await node.registry.registerService({ name: "api" }, "api");
  await node.pass();
  expect(() => node.registry.prepareReload(resolveSettings({ services: [{ name: "" }] }))).toThrow(/Missing/);
  await node.registry.prepareReload(resolveSettings({ services: [ttlService("web"), { name: "new" }] }))();
  await node.advance();
  expect([...node.listed().services.keys()].sort()).toEqual(["api", "new", "web"]);
  expect(node.statusOf("service:web")).toBe("passing");
});

test("a local alias follows its service and the node's checks, and fails when the service is gone", async () => {
  const node = localNode({
    services: [ttlService(), { name: "side", checks: [{ probe: { kind: "alias", service: "web" } }] }],
  });
  const alias = async () => (await node.advance(), node.local.checks.get("service:side")!.entry);
  expect((await alias()).Output).toBe(`Aliased check "Service 'web' check" failing: `);
  await node.pass();
  expect((await alias()).Status).toBe("passing");
  await node.registry.registerCheck({ name: "disk", status: "warning", probe: ttl }, "api");
  expect((await alias()).Status).toBe("warning");
  await node.registry.deregisterService("web");
  expect(await alias()).toMatchObject({
    Status: "critical",
    Output: expect.stringContaining("could not be found"),
  });
});

test("registering again gives a critical service its full time again", async () => {
  const web = ttlService("web", 10_000, { deregisterCriticalServiceAfterMs: 60_000 });
  const node = localNode();
  await node.registry.registerService(web, "api");
  await node.advance(89_000);
  await node.registry.registerService(web, "api");
  await node.advance(59_000);
  expect(node.local.services.has("web")).toBe(true);
  await node.advance(32_000);
  expect(node.local.services.has("web")).toBe(false);
});

test("IDs that differ only in case are refused, since the catalog would take them for one", async () => {
  const { registry } = localNode({ services: [ttlService("web")] });
  await expect(registry.registerService({ name: "Web" }, "api")).rejects.toThrow(/"Web".*"web".*case/);
  await expect(registry.registerCheck({ name: "SERVICE:web", probe: ttl }, "api")).rejects.toThrow(/case/);
  expect(() => localNode({ services: [{ name: "db" }, { name: "DB" }] })).toThrow(/case/);
  await registry.deregisterService("web");
  await registry.registerService(ttlService("Web"), "api");
});

test("a reload that changes only the case of an ID does not remove the entry that both spellings share", async () => {
  const node = localNode({
    services: [{ name: "Web", checks: [{ probe: ttl }, { id: "old", probe: ttl }] }],
  });
  await node.advance();
  const services = [{ name: "web", checks: [{ id: "service:web:1", probe: ttl }] }];
  await node.registry.prepareReload(resolveSettings({ services }))();
  await node.advance();
  expect(node.catalog.writes.flatMap(({ args }) => args.ServiceID ?? args.CheckID ?? [])).toEqual(["old"]);
  expect(node.local.backlog.size).toBe(0);
});
