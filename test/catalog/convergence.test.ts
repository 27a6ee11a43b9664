import fc from "fast-check";
import { expect, test } from "vitest";
import { TsagentError } from "../../src/runtime/errors.js";
import { sleep } from "../../src/runtime/wait.js";
import { fuzz } from "../support/fuzz.js";
import { localNode } from "../support/local-node.js";

// Few IDs, some alike but for case, so that changes collide.
const serviceId = fc.constantFrom("a", "A", "b");
const checkId = fc.constantFrom("x", "X", "y");
const status = fc.constantFrom("passing", "warning", "critical");
const probe = { kind: "ttl", ttlMs: 3_600_000 };

const ACTIONS = {
  register: (node, { service, check, name, flag }) =>
    node.registry.registerService({ id: service, name, checks: [{ id: check, probe }] }, "api", flag),
  registerBare: (node, { service, name, flag }) =>
    node.registry.registerService({ id: service, name, tags: [String(flag)] }, "api", flag),
  deregister: (node, { service }) => node.registry.deregisterService(service),
  addCheck: (node, { service, check, flag }) =>
    node.registry.registerCheck({ id: check, serviceId: flag ? service : "", probe }, "api"),
  removeCheck: (node, { check }) => node.registry.deregisterCheck(check),
  heartbeat: (node, { check, status }) => node.registry.updateCheck(check, { status, output: "" }),
  maintain: (node, { service, flag }) => node.registry.setMaintenance(service, { enable: flag }, "api"),
  withhold: async (node, { service, flag }) =>
    node.local.withhold(({ entry }) => flag && entry.ID === service),
  rejoin: async (node) => {
    node.sync.pause(new TsagentError("JOIN_FAILED", "out of the pool"));
    node.sync.resume();
  },
};

const step = fc.record({
  action: fc.constantFrom("register", "register", "deregister", ...Object.keys(ACTIONS)),
  service: serviceId,
  check: checkId,
  name: fc.constantFrom("web", "api"),
  status,
  flag: fc.boolean(),
  waitMs: fc.constantFrom(0, 0, 0, 3, 12, 50),
});
const trip = fc.record({
  thereMs: fc.constantFrom(0, 5, 20),
  backMs: fc.constantFrom(0, 5, 20),
  losesReply: fc.nat(11).map((draw) => draw === 11),
});

async function converges(steps, trips, isConsul2) {
  const node = localNode({ checkUpdateIntervalMs: 0 });
  node.catalog.isConsul2 = isConsul2;
  // Past the second comparison after the join, which would hide a fault.
  await node.advance(16_000);
  let calls = 0;
  node.link.call = async (method, args) => {
    const { thereMs = 0, backMs = 0, losesReply = false } = trips[calls++] ?? {};
    await sleep(node.clock, thereMs);
    const reply = await node.catalog.call(method, args);
    await sleep(node.clock, backMs);
    if (losesReply) throw new TsagentError("NO_LEADER", "leadership lost while committing log");
    return reply;
  };
  for (const each of steps) {
    await ACTIONS[each.action](node, each).catch((error) => {
      if (!["NOT_FOUND", "INVALID_ARGUMENT"].includes(error.code)) throw error;
    });
    if (each.waitMs > 0) await node.advance(each.waitMs);
  }
  await node.advance(10_000);

  const { local } = node;
  const indexes = { CreateIndex: expect.any(Number), ModifyIndex: expect.any(Number) };
  const listed = (entries, serviceIdOf) =>
    new Map(
      [...entries]
        .filter(([, { entry }]) => !local.isWithheld(serviceIdOf(entry)))
        .map(([id, { entry }]) => [id, { ...entry, ...indexes }]),
    );
  node.listed().checks.delete("serfHealth");
  expect(node.listed().services).toEqual(listed(local.services, ({ ID }) => ID));
  expect(node.listed().checks).toEqual(listed(local.checks, ({ ServiceID }) => ServiceID));
  expect(local.backlog.size).toBe(0);
}

test("after any changes and delays, the catalog equals local state with no periodic comparison", async () => {
  const steps = fc.array(step, { maxLength: 25, size: "max" });
  await fuzz(
    fc.asyncProperty(steps, fc.array(trip, { maxLength: 20, size: "max" }), fc.boolean(), converges),
    {
      numRuns: Number(process.env.FUZZ_RUNS ?? 500),
    },
  );
}, 120_000);

test("a check that moves to a service that is then removed leaves nothing under its first service", () => {
  const register = { action: "register", check: "x", name: "web", flag: false, waitMs: 0 };
  const steps = [
    { ...register, service: "a", waitMs: 50 },
    { action: "maintain", service: "a", flag: true, waitMs: 3 },
    { ...register, service: "b" },
    { action: "deregister", service: "b" },
  ];
  return converges(steps, [{}, { thereMs: 20 }], false);
});
