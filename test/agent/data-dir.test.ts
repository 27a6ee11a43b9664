import { cpSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { deriveNodeId } from "../../src/agent/remembered.js";
import { formatLine, HEADER } from "../../src/store/journal-format.js";
import { runOn as run, ttlService } from "../support/local-node.js";
import { tempDir } from "../support/temp.js";

const [KEY_A, KEY_B, KEY_C] = [1, 2, 3].map((byte) => Buffer.alloc(32, byte).toString("base64"));
const NODE_ID = "6a1f0c52-3b7e-4d19-9c84-5e2d7f10ab36";

async function withServices(...names) {
  const path = tempDir();
  const first = await run(path);
  for (const name of names) await first.registry.registerService(ttlService(name, 20_000), "api");
  await first.pass("up");
  await first.remembered.saveKeys([KEY_A]);
  await first.stop();
  return path;
}

test("E1: a TTL goes on where it was, or starts critical if it ran out meanwhile", async () => {
  const path = await withServices("web");
  const soon = await run(path, {}, 10_000);
  await soon.advance(9_999);
  expect(soon.local.checks.get("service:web")!.entry).toMatchObject({ Status: "passing", Output: "up" });
  await soon.advance(1);
  expect(soon.statusOf("service:web")).toBe("critical");
  await soon.stop();
  expect((await run(path, {}, 25_000)).statusOf("service:web")).toBe("critical");
});

test("E6: a wall clock set back between runs grants no more than one TTL", async () => {
  const node = await run(await withServices("web"), {}, -3_600_000);
  await node.advance(20_000);
  expect(node.statusOf("service:web")).toBe("critical");
});

test("a check that is removed and registered again starts critical", async () => {
  const node = await run(await withServices("web"));
  await node.registry.deregisterService("web");
  await node.registry.registerService(ttlService("web", 20_000), "api");
  expect(node.statusOf("service:web")).toBe("critical");
});

test("removals persist, configured entries are not stored, and they shadow stored ones", async () => {
  const path = await withServices("web", "db");
  const second = await run(path, { services: [{ name: "web", port: 2 }, { name: "file" }] });
  expect(second.local.services.get("web")!.entry.Port).toBe(2);
  await second.registry.deregisterService("db");
  await second.stop();
  const { local } = await run(path);
  expect([[...local.services.keys()], [...local.checks.keys()]]).toEqual([["web"], ["service:web"]]);
});

test("a stored script check is critical and never run once scripts are off, and can be removed", async () => {
  const path = tempDir();
  const first = await run(path, { scriptChecks: "all" });
  await first.registry.registerService(
    {
      name: "web",
      checks: [{ status: "passing", probe: { kind: "script", args: ["true"], intervalMs: 1_000 } }],
    },
    "api",
  );
  await first.stop();
  const second = await run(path, { scriptChecks: "local" });
  await second.advance(600_000);
  expect(second.listed().checks.get("service:web")).toMatchObject({
    Status: "critical",
    Output: expect.stringContaining("Scripts are disabled"),
  });
  await second.registry.deregisterCheck("service:web");
  await second.stop();
  const { local } = await run(path, { scriptChecks: "all" });
  expect([local.services.size, local.checks.size]).toEqual([1, 0]);
});

test.each([
  { damage: "empty", spoil: () => "", left: [] },
  { damage: "zero-filled", spoil: (text) => "\0".repeat(text.length), left: [] },
  { damage: "truncated", spoil: (text) => text.trimEnd().slice(0, -10), left: ["web", "db"] },
  { damage: "altered", spoil: (text) => text.replace('"name":"db"', '"name":"xx"'), left: ["web", "api"] },
  { damage: "altered in a check", spoil: (text) => text.replace('"ttl"', '"xxx"'), left: ["db", "api"] },
  {
    damage: "headless",
    spoil: (text) => text.replace("tsagent 1", "\0".repeat(9)),
    left: ["web", "db", "api"],
  },
])("E4: a file that is $damage is set aside, and the rest is kept", async ({ spoil, left }) => {
  const path = await withServices("web", "db", "api");
  const file = join(path, "tsagent/registrations.state");
  const spoilt = spoil(readFileSync(file, "utf8"));
  writeFileSync(file, spoilt);

  const second = await run(path);
  expect([...second.local.services.keys()]).toEqual(left);
  expect(second.local.checks.size).toBe(left.length);
  expect(second.warnings()).toContainEqual(expect.stringContaining("set aside"));
  expect(readFileSync(`${file}.damaged`, "utf8")).toBe(spoilt);
  expect(second.remembered.keys()).toEqual([KEY_A]);
  await second.stop();
  expect((await run(path)).warnings()).toEqual([]);
});

test("a newer format is refused and left as it is", async () => {
  const path = await withServices("web");
  const file = join(path, "tsagent/ttl.state");
  writeFileSync(file, "tsagent 2\nwho knows\n");
  await expect(run(path)).rejects.toThrow(/format 2.*upgrade tsagent/);
  expect(readFileSync(file, "utf8")).toBe("tsagent 2\nwho knows\n");
});

test("files are private, and do not grow without bound", async () => {
  const path = await withServices("web");
  const node = await run(path);
  for (let beat = 0; beat < 1_000; beat++) await node.pass("x".repeat(1_000));
  expect(statSync(join(path, "tsagent/ttl.state")).size).toBeLessThan(300_000);
  expect(statSync(join(path, "tsagent")).mode & 0o777).toBe(0o700);
  expect(statSync(join(path, "tsagent/keyring.state")).mode & 0o777).toBe(0o600);
});

test.each([5, 160])("a second agent is locked out of a folder named with %d letters", async (length) => {
  const path = join(tempDir(), "x".repeat(length));
  const first = await run(path);
  await expect(run(path)).rejects.toMatchObject({ code: "DATA_DIR_LOCKED" });
  await first.stop();
  await (await run(path)).stop();
  expect(readdirSync(join(path, "tsagent"))).toEqual(["registrations.state"]);
});

test.each([
  { why: "a rotation outlives the configured key", configured: [KEY_A], expected: [KEY_B] },
  { why: "the stored ring serves with no key configured", configured: [], expected: [KEY_B] },
  { why: "a new configured key replaces a stale ring", configured: [KEY_C], expected: [KEY_C] },
  {
    why: "a configured list that overlaps extends the ring",
    configured: [KEY_C, KEY_B],
    expected: [KEY_C, KEY_B],
  },
])("$why", async ({ configured, expected }) => {
  const path = tempDir();
  const first = await run(path, { encrypt: [KEY_A] });
  await first.remembered.saveKeys([KEY_A, KEY_B]);
  await first.remembered.saveKeys([KEY_B]);
  await first.stop();
  expect(readFileSync(join(path, "tsagent/keyring.state"), "utf8")).not.toContain(KEY_A);
  expect((await run(path, { encrypt: configured })).remembered.keys()).toEqual(expected);
});

test("a damaged keyring of Consul's is reported without its content", async () => {
  const path = tempDir();
  mkdirSync(join(path, "serf"));
  writeFileSync(join(path, "serf/local.keyring"), `["${KEY_A}"`);
  const node = await run(path);
  expect(node.remembered.keys()).toEqual([]);
  expect(node.warnings()).toHaveLength(1);
  expect(JSON.stringify(node.log.lines)).not.toContain(KEY_A.slice(0, 8));
});

async function idAfterJoin(path, options) {
  const node = await run(path, options);
  const id = node.remembered.nodeId();
  node.remembered.saveMembership(id, []);
  await node.stop();
  return id;
}

test("an ID that we derived stays with its name, and a configured one with the directory", async () => {
  const path = tempDir();
  const baked = await idAfterJoin(path, { node: "builder" });
  expect(await idAfterJoin(path, { node: "Builder", datacenter: "dc2" })).toBe(baked);
  expect(await idAfterJoin(path, { node: "web-1" })).toBe(deriveNodeId("dc1", "web-1"));
  await idAfterJoin(path, { node: "web-1", nodeId: NODE_ID });
  expect(await idAfterJoin(path, { node: "web-2" })).toBe(NODE_ID);
});

test("a directory that does not say whose its ID is keeps that ID under any name", async () => {
  const path = tempDir();
  const id = deriveNodeId("dc1", "earlier");
  mkdirSync(join(path, "tsagent"));
  writeFileSync(join(path, "tsagent/node.state"), HEADER + formatLine([["id", id]]));
  expect(await idAfterJoin(path, { node: "web-1" })).toBe(id);
  expect(await idAfterJoin(path, { node: "web-1" })).toBe(id);
});

test("the journal is compacted while it takes more edits, and loses none", async () => {
  const path = tempDir();
  const first = await run(path);
  const register = (name, port) =>
    first.registry.registerService({ name, port, tags: ["x".repeat(9_000)] }, "api");
  await Promise.all(
    ["a", "b", "c"].map(async (name) => {
      for (let port = 1; port <= 30; port++) await register(name, port);
    }),
  );
  await first.stop();
  expect(statSync(join(path, "tsagent/registrations.state")).size).toBeLessThan(400_000);
  const second = await run(path);
  expect([...second.local.services.values()].map(({ entry }) => entry.Port)).toEqual([30, 30, 30]);
  expect(second.warnings()).toEqual([]);
});

test("a derived node ID never changes", () => {
  expect(deriveNodeId("dc1", "web-1")).toMatchInlineSnapshot(`"472522b6-4d7f-87aa-85d1-9ec48694baff"`);
});

test("the fixture of format 1 opens whole", async () => {
  const path = tempDir();
  cpSync("test/fixtures/data-dir-v1", path, { recursive: true });
  const node = await run(path, { acl: { persistTokens: true }, scriptChecks: "all" }, 1_000);
  expect(node.warnings()).toEqual([]);
  expect(node.remembered.nodeId()).toBe(NODE_ID);
  expect(node.remembered.keys()).toEqual([KEY_B, KEY_A]);
  expect(node.remembered.servers()).toEqual(["127.0.0.201:8301", "[::1]:8301"]);
  expect(node.remembered.tokens()).toEqual({ agent: "agent-token" });
  expect(node.statusOf("service:web-1")).toBe("warning");
  const definitionsOf = (entries) =>
    [...entries.values()].map(({ source, definition }) => ({ source, definition }));
  const restored = { services: definitionsOf(node.local.services), checks: definitionsOf(node.local.checks) };
  await expect(JSON.stringify(restored, null, 1)).toMatchFileSnapshot(
    "../fixtures/data-dir-v1.expected.json",
  );
});
