import { expect, test } from "vitest";
import { TsagentError } from "../../src/runtime/errors.js";
import { sleep } from "../../src/runtime/wait.js";
import { localNode, ttlService } from "../support/local-node.js";

const WEB = { kind: "service", id: "web" } as const;

test("a service is not synced while the catalog holds a check that it has lost", async () => {
  const node = localNode({ services: [{ name: "web" }] });
  await node.registry.setMaintenance("web", { enable: true }, "api");
  await node.advance();
  node.link.call = (method, args) => sleep(node.clock, 100).then(() => node.catalog.call(method, args));
  await node.registry.setMaintenance("web", { enable: false }, "api");
  const checksOnceSynced = node.local.synced(WEB).then(() => [...node.listed().checks.keys()]);
  await node.advance(100);
  expect(await checksOnceSynced).toEqual(["serfHealth"]);
});

test("leaving does not pass for the sync of a service that was never listed", async () => {
  const node = localNode({ services: [{ name: "web" }] });
  node.catalog.nodes.clear();
  await node.advance(100);
  const outcome = node.local.synced(WEB).catch((error) => error.code);
  await node.sync.withdraw();
  expect(await outcome).toBe("CLOSED");
});

test("a service that was withdrawn is not called synced", async () => {
  const node = localNode({ services: [{ name: "web" }] });
  await node.advance();
  await node.sync.withdraw();
  await expect(node.local.synced(WEB)).rejects.toMatchObject({ code: "CLOSED" });
  expect(node.local.syncState(WEB)).toMatchObject({ state: "pending", code: "CLOSED" });
});

test("a removal that leaving carries out does count as synced", async () => {
  const node = localNode({ services: [ttlService()] });
  await node.advance();
  node.link.call = () => Promise.reject(new TsagentError("NO_LEADER", "No cluster leader"));
  await node.registry.deregisterService("web");
  const removed = node.local.synced(WEB);
  await node.advance();
  node.link.call = (method, args) => node.catalog.call(method, args);
  await node.sync.withdraw();
  await removed;
  expect(node.listed().services.size).toBe(0);
});

test("a node that has just joined is catching up until its first sync is through", async () => {
  const node = localNode({ services: [{ name: "web" }] });
  node.link.call = (method, args) => sleep(node.clock, 100).then(() => node.catalog.call(method, args));
  await node.advance(150);
  expect(node.local.backlog.catchingUp).toBe(true);
  await node.advance(50);
  expect(node.local.backlog.catchingUp).toBe(false);
});

test("when the leader acts on our earlier leave only after we have synced again, we soon notice", async () => {
  const node = localNode({ services: [{ name: "web" }] });
  await node.advance(2_000);
  node.catalog.nodes.clear();
  node.catalog.listMember("n1");
  await node.advance(13_000);
  expect([...node.listed().services.keys()]).toEqual(["web"]);
});

test("output with half a surrogate pair, as an alias may cut it, is mended before it is compared", async () => {
  const node = localNode({
    services: [ttlService(), { name: "side", checks: [{ probe: { kind: "alias", service: "web" } }] }],
  });
  await node.registry.updateCheck("service:web", { status: "warning", output: `x${"😀".repeat(600)}` });
  await node.advance();
  expect(node.listed().checks.get("service:side")!.Output).not.toMatch(/\p{Cs}/u);
});
