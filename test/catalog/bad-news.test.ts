import { expect, test } from "vitest";
import { encodeRequest } from "../../src/rpc/messages.js";
import { TsagentError } from "../../src/runtime/errors.js";
import { sleep } from "../../src/runtime/wait.js";
import { localNode, ttlService } from "../support/local-node.js";

const WEB = { kind: "service", id: "web" } as const;
const probe = { kind: "ttl", ttlMs: 3_600_000 } as const;

async function passingWeb(service = {}) {
  const node = localNode();
  await node.registry.registerService({ ...ttlService(), ...service }, "api");
  await node.pass();
  await node.advance(16_000);
  const fail = () => node.registry.updateCheck("service:web", { status: "critical", output: "" });
  const looksHealthy = () =>
    node.listed().services.has("web") &&
    [...node.listed().checks.values()].every(
      ({ ServiceID, Status }) => ServiceID !== "web" || Status === "passing",
    );
  expect(looksHealthy()).toBe(true);
  return { ...node, fail, looksHealthy };
}

test.each(["fail", "maintenance"])(
  "a refused update of a service does not hold back its %s",
  async (news) => {
    const node = await passingWeb({ token: "good" });
    node.catalog.allows = (token) => token === "good";
    await node.registry.registerService({ ...ttlService(), token: "bad", port: 2 }, "api");
    await node.advance(30_000);
    expect(node.looksHealthy()).toBe(true);
    await (news === "fail" ? node.fail() : node.registry.setMaintenance("web", { enable: true }, "api"));
    await node.advance();
    expect(node.looksHealthy()).toBe(false);
    expect(node.local.syncState(WEB).state).toBe("refused");
  },
);

test("a service whose token is revoked is taken out once when it fails, and returns with the token", async () => {
  const node = await passingWeb({ token: "own" });
  node.catalog.allows = (token) => token !== "own";
  await node.fail();
  await node.advance();
  expect(node.looksHealthy()).toBe(false);
  await node.advance(600_000);
  expect(node.catalog.writes.filter(({ method }) => method === "Catalog.Deregister")).toHaveLength(1);

  node.catalog.allows = () => true;
  await node.pass();
  await node.advance(60_000);
  expect(node.looksHealthy()).toBe(true);
  expect(node.listed().checks.has("service:web")).toBe(true);
});

test("a failing check whose own token is refused goes with its service's token", async () => {
  const node = await passingWeb();
  node.catalog.allows = (token) => token !== "weak";
  await node.registry.registerCheck({ id: "extra", serviceId: "web", token: "weak", probe }, "api");
  await node.advance();
  expect(node.listed().checks.get("extra")?.Status).toBe("critical");
});

test.each(["fail", "removal"])("a %s overtakes a long backlog", async (news) => {
  const node = await passingWeb();
  node.link.call = (method, args) => sleep(node.clock, 100).then(() => node.catalog.call(method, args));
  for (let at = 0; at < 400; at++) await node.registry.registerService(ttlService(`s${at}`), "api");
  await node.advance(250);
  await (news === "fail" ? node.fail() : node.registry.deregisterService("web"));
  await node.advance(300);
  expect(node.looksHealthy()).toBe(false);
  expect(node.listed().services.size).toBeLessThan(200);
});

test("a stored service that is too large to send is refused alone", async () => {
  const node = await passingWeb();
  node.link.call = async (method, args) => (encodeRequest(method, args), node.catalog.call(method, args));
  node.local.putService({ id: "big", name: "big", tags: ["x".repeat(100_000)] }, "api");
  for (let at = 0; at < 180; at++)
    node.local.putCheck({ id: `c${at}`, name: "c", serviceId: "big", probe }, "api");
  await node.fail();
  await node.advance();
  expect(node.looksHealthy()).toBe(false);
  expect(node.local.syncState({ kind: "service", id: "big" })).toMatchObject({
    state: "refused",
    code: "LIMIT_EXCEEDED",
  });
});

test("a catalog that is too large to read holds back no write", async () => {
  const node = localNode({ services: [ttlService()] });
  node.link.call = (method, args) =>
    method === "Health.NodeChecks"
      ? Promise.reject(new TsagentError("LIMIT_EXCEEDED", "the reply is too large"))
      : node.catalog.call(method, args);
  await node.advance();
  expect(node.listed().checks.get("service:web")?.Status).toBe("critical");
});

test.each([true, false])(
  "Consul 2.0 takes a rename under the same ID (catalog readable: %s)",
  async (readable) => {
    const node = localNode({ services: [{ ...ttlService("new"), id: "web" }] });
    node.catalog.isConsul2 = true;
    node.listed().services.set("web", { ID: "web", Service: "old" });
    node.link.call = async (method, args) => {
      const reply = await node.catalog.call(method, args);
      if (!readable && reply.NodeServices) reply.NodeServices.Services = [];
      return reply;
    };
    await node.local.synced(WEB);
    expect(node.listed().services.get("web").Service).toBe("new");
    expect(node.listed().checks.get("service:web").ServiceName).toBe("new");
    expect(node.counters.get("catalog_refusals")).toBe(0);
  },
);

test("a rename that the token may not make still ends the old name", async () => {
  const node = await passingWeb();
  node.catalog.allows = (_, name) => name !== "new";
  await node.registry.registerService({ id: "web", name: "new" }, "api");
  await node.advance();
  expect(node.listed().services.size).toBe(0);
});

test("Consul 2.0 takes a check that moves to a service with another token", async () => {
  const node = await passingWeb({ token: "web" });
  node.catalog.isConsul2 = true;
  node.catalog.allows = (token, name) => token === name;
  await node.registry.registerService(
    { ...ttlService("db", 1e6, { id: "service:web" }), token: "db" },
    "api",
  );
  await node.advance();
  expect(node.listed().checks.get("service:web").ServiceID).toBe("db");
});

test("with no disk, a configured check that was failing does not start as passing", async () => {
  const node = localNode({
    services: ["web", "db"].map((name) => ttlService(name, 1e6, { status: "passing" })),
  });
  const earlier = { CheckID: "service:web", ServiceID: "web", Status: "critical", Output: "TTL expired" };
  node.listed().checks.set("service:web", earlier);
  await node.advance();
  expect(node.listed().checks.get("service:web").Status).toBe("critical");
  expect(node.listed().checks.get("service:db").Status).toBe("passing");
  await node.pass();
  await node.advance();
  expect(node.listed().checks.get("service:web").Status).toBe("passing");
});

test("the backlog announces an obstacle, a refusal and the end of each", async () => {
  const node = await passingWeb();
  const { backlog } = node.local;
  const heard = [];
  backlog.troubleChanged.on(() => heard.push((backlog.obstacle ?? backlog.refusal)?.code));
  node.sync.pause(new TsagentError("JOIN_FAILED", "out"));
  node.sync.resume();
  node.catalog.allows = (_, name) => name !== "db";
  await node.registry.registerService({ name: "db" }, "api");
  await node.advance();
  await node.registry.deregisterService("db");
  expect(heard).toEqual(["JOIN_FAILED", undefined, "PERMISSION_DENIED", undefined]);
});
