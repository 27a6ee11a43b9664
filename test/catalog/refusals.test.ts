import { expect, test } from "vitest";
import { TsagentError } from "../../src/runtime/errors.js";
import { localNode, ttlService } from "../support/local-node.js";

const ttl = { kind: "ttl", ttlMs: 3_600_000 } as const;

test("a service is not listed without a check whose own token is refused", async () => {
  const node = localNode({ services: [ttlService("web", 1000, { token: "weak" })] });
  node.catalog.allows = (token) => token !== "weak";
  await node.advance();
  expect(node.listed().services.has("web")).toBe(true);
  expect(node.listed().checks.get("service:web")?.Status).toBe("critical");
});

test("a check is not removed ahead of its successor when another write spoils their transaction", async () => {
  const node = localNode({ services: [ttlService()] });
  node.catalog.allows = (_, name) => name !== "forbidden";
  await node.advance();
  const checksAtRemoval = [];
  node.link.call = (method, args) => {
    if (method === "Catalog.Deregister") checksAtRemoval.push(...node.listed().checks.keys());
    return node.catalog.call(method, args);
  };
  void node.registry.registerCheck({ name: "next", serviceId: "web", probe: ttl }, "api");
  void node.registry.registerService({ name: "forbidden" }, "api");
  node.local.removeCheck("service:web");
  await node.advance();
  expect(checksAtRemoval).toContain("next");
});

test("with an agent token that the servers do not know, a lost service is restored and blocks no other", async () => {
  const node = localNode({ services: [ttlService("web"), ttlService("db")] });
  await node.pass("", "service:db");
  await node.advance();
  await node.catalog.call("Catalog.Deregister", { Node: "n1", ServiceID: "web" });
  await node.tokens.set("agent", "deleted");
  node.link.call = (method, args) =>
    args.Token === "deleted"
      ? Promise.reject(new TsagentError("TOKEN_NOT_FOUND", "ACL not found"))
      : node.catalog.call(method, args);

  await node.pass();
  await node.registry.updateCheck("service:db", { status: "critical", output: "" });
  await node.advance(1_000);
  expect(node.listed().checks.get("service:db")!.Status).toBe("critical");
  expect(node.listed().checks.get("service:web")?.Status).toBe("passing");
  expect(node.counters.get("catalog_drift")).toBe(0);
});

test("a check that waits behind a refused service says why, and a wait for it ends", async () => {
  const node = localNode({ services: [ttlService()] });
  node.catalog.allows = () => false;
  await node.advance();
  await node.registry.deregisterCheck("service:web");
  const check = { kind: "check", id: "service:web" } as const;
  expect(node.local.syncState(check)).toMatchObject({ state: "refused", code: "PERMISSION_DENIED" });
  await expect(node.local.synced(check)).rejects.toMatchObject({ code: "PERMISSION_DENIED" });
});

test.each([
  ["the failure ends", (node) => node.registry.setMaintenance("", { enable: false }, "library"), false],
  ["the token gains the rule", (node) => (node.catalog.allows = () => true), true],
])(
  "a refused failure of the whole node takes its services out, until %s",
  async (_, mend, isInMaintenance) => {
    const node = localNode({ services: [ttlService()] });
    node.catalog.allows = (_, serviceName) => serviceName !== "";
    await node.pass();
    await node.advance();
    expect(node.listed().services.has("web")).toBe(true);

    await node.registry.setMaintenance("", { enable: true }, "library");
    for (const ms of [0, 200_000]) {
      await node.advance(ms);
      expect(node.listed().services.has("web")).toBe(false);
    }
    await mend(node);
    await node.advance(isInMaintenance ? 60_000 : 0);
    expect(node.listed().checks.get("service:web")?.Status).toBe("passing");
    expect(node.listed().checks.has("_node_maintenance")).toBe(isInMaintenance);
  },
);

test("a refused check of the whole node keeps services out only from its failure to its next pass", async () => {
  const node = localNode({ services: [ttlService()], checks: [{ name: "disk", probe: ttl }] });
  node.catalog.allows = (_, serviceName) => serviceName !== "";
  const listed = [];
  for (const status of [undefined, "passing", "critical", "passing"]) {
    if (status) await node.registry.updateCheck("disk", { status, output: "" });
    await node.advance();
    listed.push(node.listed().services.has("web"));
  }
  expect(listed).toEqual([true, true, false, true]);
});
