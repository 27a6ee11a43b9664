import { utimesSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { resolveSettings } from "../../src/agent/settings.js";
import { runOn, ttlService } from "../support/local-node.js";
import { tempDir } from "../support/temp.js";

const optimistic = ttlService("web", 20_000, { status: "passing" });
const tcpService = (address, check = {}) => ({
  name: "web",
  checks: [{ probe: { kind: "tcp", address, intervalMs: 3_600_000 }, ...check }],
});

/** Runs `story` on a first agent that has `service` from `source`. Resolves to what starts the next one. */
async function after(source, service, story = async (_node) => {}) {
  const path = tempDir();
  const options = source === "config" ? { services: [service] } : {};
  const first = await runOn(path, options);
  if (source !== "config") await first.registry.registerService(service, source);
  await story(first);
  await first.stop();
  return Object.assign((atMs = 0, given = options) => runOn(path, given, atMs), { path });
}

const sources = ["api", "config"];

test.each(sources)("a TTL from %s that started passing and ran out stays critical", async (source) => {
  const restart = await after(source, optimistic, (node) => node.advance(21_000));
  // Also if the wall clock has been set back since.
  for (const atMs of [30_000, 5_000]) {
    const node = await restart(atMs);
    expect(node.statusOf("service:web")).toBe("critical");
    await node.stop();
  }
});

test.each(sources)("a TTL from %s that started passing gets no more time by a restart", async (source) => {
  const node = await (await after(source, optimistic))(15_000);
  expect(node.statusOf("service:web")).toBe("passing");
  await node.advance(5_000);
  expect(node.statusOf("service:web")).toBe("critical");
});

test.each(sources.flatMap((source) => ["passing", "warning", "critical"].map((status) => [source, status])))(
  "a TCP check from %s that started passing and was last %s starts so",
  async (source, status) => {
    const restart = await after(source, tcpService("127.0.0.1:1", { status: "passing" }), async (node) =>
      node.local.recordResult("service:web", { status, output: "" }),
    );
    expect((await restart()).statusOf("service:web")).toBe(status);
  },
);

test("results from before the machine started are not trusted, since they were never flushed", async () => {
  const restart = await after("config", optimistic, (node) => node.pass());
  utimesSync(join(restart.path, "tsagent/ttl.state"), 1, 1);
  expect((await restart()).statusOf("service:web")).toBe("critical");
});

test("maintenance returns with a service that is configured only after the start", async () => {
  const restart = await after("config", { name: "web" }, (node) =>
    node.registry.setMaintenance("web", { enable: true }, "api"),
  );
  const node = await restart(0, {});
  await node.registry.prepareReload(resolveSettings({ services: [{ name: "web" }] }))();
  expect(node.statusOf("_service_maintenance:web")).toBe("critical");
});

test("a configured ID shadows a stored one in another case, and removing it removes both", async () => {
  const restart = await after("api", ttlService("Web"));
  const second = await restart(0, { services: [ttlService("web")] });
  expect([[...second.local.services.keys()], [...second.local.checks.keys()]]).toEqual([
    ["web"],
    ["service:web"],
  ]);
  await second.registry.deregisterService("web");
  await second.stop();
  expect((await restart()).local.services.size).toBe(0);
});

test("so does one that is configured only after the start", async () => {
  const node = await (await after("api", ttlService("Web")))();
  await node.advance();
  await node.registry.prepareReload(resolveSettings({ services: [ttlService("web")] }))();
  await node.advance();
  expect([...node.local.services.keys(), ...node.listed().services.keys()]).toEqual(["web", "web"]);
  expect([...node.listed().checks.keys()]).toEqual(["serfHealth", "service:web"]);
});

test.each([
  ["registering it again", (node) => node.registry.registerService(ttlService(), "library")],
  ["a heartbeat", (node) => node.pass()],
])("a stored library service is kept, and is listed only after %s", async (_, vouch) => {
  const node = await (await after("library", ttlService(), (first) => first.pass()))();
  node.listed().services.set("web", { ID: "web", Service: "web" });
  await node.advance(200_000);
  expect([node.local.services.size, node.listed().services.size]).toEqual([1, 0]);
  await vouch(node);
  await node.advance();
  expect(node.listed().checks.get("service:web").Status).toBe("passing");
});

test("a stored library service is listed once a check of its own passes", async () => {
  const side = { name: "side", checks: [{ probe: { kind: "alias", service: "web" } }] };
  const restart = await after("library", side);
  const node = await restart(0, { services: [ttlService()] });
  await node.advance();
  expect(node.listed().services.has("side")).toBe(false);
  await node.pass();
  await node.advance();
  expect(node.listed().checks.get("service:side").Status).toBe("passing");
});
