import { expect, test } from "vitest";
import { TsagentError } from "../../src/runtime/errors.js";
import { sleep } from "../../src/runtime/wait.js";
import { localNode, ttlService } from "../support/local-node.js";

const WEB = { kind: "service", id: "web" } as const;
const WEB_CHECK = { kind: "check", id: "service:web" } as const;

async function syncedWeb(options = {}, service = {}) {
  const node = localNode(options);
  await node.registry.registerService({ ...ttlService(), ...service }, "api");
  await node.pass("ok");
  await node.advance();
  node.catalog.calls.length = 0;
  return node;
}

test("a service and its checks go in one transaction", async () => {
  const node = localNode({ services: [ttlService()] });
  await node.advance();
  expect(node.catalog.writes).toHaveLength(1);
  expect(node.listed().checks.get("service:web")).toMatchObject({ Status: "critical", ServiceName: "web" });
  expect(node.local.syncState(WEB)).toEqual({ state: "synced" });
});

test("many registrations share transactions, none of more than 64 operations", async () => {
  const node = localNode({ services: Array.from({ length: 500 }, (_, at) => ttlService(`s${at}`)) });
  await node.advance();
  expect(node.listed().services.size).toBe(500);
  expect(node.catalog.writes.length).toBeLessThan(20);
  expect(Math.max(...node.catalog.writes.map(({ args }) => args.Ops.length))).toBeLessThanOrEqual(64);
});

test("steady heartbeats and periodic comparisons write nothing", async () => {
  const node = await syncedWeb();
  for (let beat = 0; beat < 100; beat++) {
    await node.pass("ok");
    await node.advance(6_000);
  }
  expect(node.catalog.writes).toEqual([]);
  expect(node.counters.get("catalog_comparisons")).toBeGreaterThanOrEqual(5);
  expect(node.catalog.calls.every(({ args }) => args.AllowStale)).toBe(true);
});

test("a change of output alone is held for 2.5 to 7.5 minutes, through comparisons too", async () => {
  const node = await syncedWeb();
  await node.pass("later");
  await node.advance(149_000);
  expect(node.catalog.writes).toEqual([]);
  expect(node.local.syncState(WEB_CHECK).state).toBe("deferred");
  await node.advance(302_000);
  expect(node.listed().checks.get("service:web")!.Output).toBe("later");
});

test("a change of status, or a wait for sync, sends held output at once", async () => {
  const node = await syncedWeb();
  await node.pass("second");
  await node.local.synced(WEB);
  expect(node.listed().checks.get("service:web")!.Output).toBe("second");
  await node.pass("third");
  await node.registry.updateCheck("service:web", { status: "warning", output: "third" });
  await node.advance();
  expect(node.listed().checks.get("service:web")).toMatchObject({ Status: "warning", Output: "third" });
});

test("a change made while a write is in flight is not lost", async () => {
  const node = await syncedWeb();
  node.link.call = (method, args) => sleep(node.clock, 100).then(() => node.catalog.call(method, args));
  await node.registry.updateCheck("service:web", { status: "warning", output: "" });
  await node.advance(50);
  await node.registry.updateCheck("service:web", { status: "critical", output: "" });
  await node.advance(60);
  expect(node.local.syncState(WEB_CHECK).state).toBe("pending");
  await node.advance(100);
  expect(node.listed().checks.get("service:web")!.Status).toBe("critical");
});

test.each([
  { enableTagOverride: true, expected: ["theirs"] },
  { enableTagOverride: false, expected: ["ours"] },
])(
  "with tag override $enableTagOverride, edited tags end as $expected",
  async ({ enableTagOverride, expected }) => {
    const node = await syncedWeb({}, { tags: ["ours"], enableTagOverride });
    node.listed().services.get("web")!["Tags"] = ["theirs"];
    await node.advance(120_000);
    expect(node.listed().services.get("web")!["Tags"]).toEqual(expected);
    expect(node.local.services.get("web")!.entry.Tags).toEqual(expected);
    expect(node.counters.get("catalog_drift")).toBe(enableTagOverride ? 0 : 1);
  },
);

test("an earlier run's entries are removed, but not the leader's, nor ours in another case", async () => {
  const node = localNode({ services: [{ name: "web" }] });
  for (const ID of ["old", "consul", "WEB"]) node.listed().services.set(ID, { ID });
  node.listed().checks.set("gone", { CheckID: "gone", ServiceID: "" });
  await node.advance();
  const removed = node.catalog.writes.flatMap(({ args }) => args.ServiceID ?? args.CheckID ?? []);
  expect(removed).toEqual(["old", "gone"]);
  expect(node.counters.get("catalog_drift")).toBe(0);
});

test("a replaced check is removed only after its successor is there", async () => {
  const node = await syncedWeb();
  await node.registry.registerService(ttlService("web", 1000, { id: "next" }), "api", true);
  await node.advance();
  expect(node.catalog.writes.map(({ method }) => method)).toEqual(["Txn.Apply", "Catalog.Deregister"]);
  expect([...node.listed().checks.keys()]).toEqual(["serfHealth", "next"]);
});

test("removing a service takes one call, whatever checks it has", async () => {
  const node = await syncedWeb();
  await node.registry.deregisterService("web");
  await node.local.synced(WEB);
  await node.advance();
  expect(node.catalog.writes).toHaveLength(1);
  expect(node.local.backlog.size).toBe(0);
});

test("nothing is written until the leader lists us, and a slow leader is prompted", async () => {
  const node = localNode({ services: [{ name: "web" }] });
  node.catalog.nodes.clear();
  await node.advance(10_000);
  expect(node.catalog.nodes.size).toBe(0);
  expect(node.prompts).toHaveLength(1);
  expect(node.local.syncState(WEB).reason).toMatch(/leader to list this node/);
  node.catalog.listMember("n1");
  await node.advance(5_000);
  expect([...node.listed().services.keys()]).toEqual(["web"]);
});

test("with no leader, retries back off and the wait for sync goes on", async () => {
  const node = await syncedWeb();
  let attempts = 0;
  node.link.call = () => (attempts++, Promise.reject(new TsagentError("NO_LEADER", "No cluster leader")));
  await node.registry.registerService({ name: "api" }, "api");
  let settled = false;
  void node.local.synced({ kind: "service", id: "api" }).finally(() => (settled = true));
  await node.advance(60_000);
  expect(attempts).toBeLessThan(60);
  expect(settled).toBe(false);
  expect(node.local.syncState({ kind: "service", id: "api" })).toMatchObject({
    state: "pending",
    code: "NO_LEADER",
  });
  node.link.call = (method, args) => node.catalog.call(method, args);
  await node.advance(5_000);
  expect(settled).toBe(true);
});

test("a write that timed out and lands late is corrected well before the next periodic comparison", async () => {
  const node = await syncedWeb();
  const direct = node.link.call;
  node.link.call = (method, args) => {
    node.link.call = direct;
    node.clock.after(5_000, () => void direct(method, args));
    return Promise.reject(new TsagentError("TIMEOUT", "no answer"));
  };
  await node.registry.updateCheck("service:web", { status: "warning", output: "" });
  await node.advance(1_000);
  await node.registry.updateCheck("service:web", { status: "critical", output: "" });
  await node.advance(5_000);
  expect(node.listed().checks.get("service:web")!.Status).toBe("warning");
  await node.advance(10_000);
  expect(node.listed().checks.get("service:web")!.Status).toBe("critical");
});

test("a refused service backs off alone, says which rule it needs, and goes at once with a new token", async () => {
  const node = localNode({ services: [ttlService("web"), ttlService("db")] });
  node.catalog.allows = (token, name) => name !== "web" || token === "good";
  await node.advance(60_000);
  expect([...node.listed().services.keys()]).toEqual(["db"]);
  expect(node.catalog.writes.length).toBeLessThan(10);
  expect(node.local.syncState(WEB_CHECK).reason).toContain('service "web" { policy = "write" }');
  await expect(node.local.synced(WEB)).rejects.toMatchObject({ code: "PERMISSION_DENIED" });

  await node.tokens.set("default", "good");
  node.local.backlog.forgetRefusals();
  await node.local.synced(WEB);
  expect(node.listed().services.has("web")).toBe(true);
});

test("withdrawing waits for the write in flight, removes our services and writes nothing after", async () => {
  const node = await syncedWeb();
  node.link.call = (method, args) => sleep(node.clock, 300).then(() => node.catalog.call(method, args));
  await node.registry.registerService({ name: "late" }, "api");
  await node.advance(10);
  const withdrawn = node.sync.withdraw();
  await node.advance(1_000);
  await withdrawn;
  expect(node.listed().services.size).toBe(0);

  node.catalog.calls.length = 0;
  await node.registry.updateCheck("service:web", { status: "critical", output: "" });
  node.sync.resume();
  await node.advance(600_000);
  expect(node.catalog.calls).toEqual([]);
});

test("an agent that does not hold its name touches nothing, even when it withdraws", async () => {
  const node = await syncedWeb();
  node.sync.pause(new TsagentError("NAME_CONFLICT", "held by another"));
  await node.registry.registerService({ name: "api" }, "api");
  await node.advance(600_000);
  expect(node.local.syncState({ kind: "service", id: "api" }).reason).toBe("held by another");
  await node.sync.withdraw();
  expect(node.catalog.calls).toEqual([]);
});
