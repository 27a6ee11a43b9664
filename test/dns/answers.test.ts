import { expect, test } from "vitest";
import { TsagentError } from "../../src/runtime/errors.js";
import { Responder } from "../../src/dns/responder.js";
import { describeReply, queryPacket } from "./client.js";
import { fakeAgent, instance, serveDns } from "./fake-agent.js";

const WEB = "web.service.consul";
const one = () => ({ Nodes: [instance("n1", "10.0.0.1")] });
const outage = () => Promise.reject(new TsagentError("NO_SERVERS", "No known Consul servers"));

test("what DNS cannot carry is worked around, and spoils no other answer", async () => {
  const Nodes = [
    instance("n".repeat(64), "10.0.0.1"),
    instance("n2", "10.0.0.2", { Address: "not..a.name" }),
    instance("n3", "::ffff:10.0.0.3", {}, { Meta: { long: "v".repeat(300) } }),
  ];
  const reply = await (await serveDns(() => ({ Nodes }))).ask(WEB, "SRV", { tcp: true });
  expect(reply.answers.sort()).toEqual([
    `${WEB} 0 SRV 1 1 80 0a000001.addr.dc1.consul`,
    `${WEB} 0 SRV 1 1 80 n3.node.dc1.consul`,
  ]);
  expect(reply.extras.sort()).toEqual([
    "0a000001.addr.dc1.consul 0 A 10.0.0.1",
    "n3.node.dc1.consul 0 A 10.0.0.3",
    `n3.node.dc1.consul 0 TXT long=${"v".repeat(250)}|${"v".repeat(50)}`,
  ]);
});

test("an answer too large for UDP sets TC, so that the client asks over TCP", async () => {
  const { Node } = instance("n1", "10.0.0.1", {}, { Meta: { big: "v".repeat(512) } });
  const dns = await serveDns(() => ({ NodeServices: { Node } }));
  expect(await dns.ask("n1.node.consul", "TXT")).toMatchObject({ flags: "aa tc rd", answers: [] });
  expect((await dns.ask("n1.node.consul", "TXT", { tcp: true })).answers).toHaveLength(1);
  expect(await dns.ask("n1.node.consul")).toMatchObject({
    flags: "aa rd",
    answers: [expect.any(String)],
    extras: [],
  });
});

test("aliases that lead to each other come to an end", async () => {
  const dns = await serveDns((_method, { ServiceName }) => ({
    Nodes: [instance("n1", "10.0.0.1", { Address: `${ServiceName === "a" ? "b" : "a"}.service.consul` })],
  }));
  expect((await dns.ask("a.service.consul", "A", { tcp: true })).answers).toHaveLength(4);
});

test("one query follows a bounded number of aliases", async () => {
  const Nodes = Array.from({ length: 500 }, (_, n) => instance(`n${n}`, `n${n}.node.consul`));
  const dns = await serveDns(() => ({ Nodes, NodeServices: null }));
  expect((await dns.ask(WEB, "SRV", { tcp: true })).answers).toHaveLength(500);
  expect(dns.calls).toHaveLength(1 + 64);
});

test("with no server, queries fail, are all counted and are logged once", async () => {
  const dns = await serveDns(outage);
  for (const name of [WEB, "n1.node.consul", "q.query.consul", "1.0.0.10.in-addr.arpa"])
    expect(await dns.ask(name)).toMatchObject({ rcode: "SERVFAIL", answers: [], authority: [] });
  expect((await dns.ask("consul", "SOA")).answers).toHaveLength(1);
  expect(dns.context.counters.get("dns_failures")).toBe(4);
  expect(dns.context.log.lines).toMatchObject([
    { level: "warn", fields: { error: "No known Consul servers" } },
  ]);
});

test.each([
  { settings: {}, stale: [true] },
  { settings: { allowStale: false }, stale: [false] },
  { settings: { maxStaleMs: 10_000 }, stale: [true] },
  { settings: { maxStaleMs: 5_000 }, stale: [true, false] },
])("with $settings and a follower 6 s behind, AllowStale is $stale", async ({ settings, stale }) => {
  const dns = await serveDns(
    (_method, args) => ({ ...one(), LastContact: args.AllowStale ? 6e9 : 0 }),
    settings,
  );
  await dns.ask(WEB);
  expect(dns.calls.map(({ args }) => Boolean(args.AllowStale))).toEqual(stale);
});

test("use_cache answers through an outage, for cache_max_age", async () => {
  let isUp = true;
  const dns = await serveDns(() => (isUp ? one() : outage()), { useCache: true, cacheMaxAgeMs: 60_000 });
  await dns.ask(WEB);
  const calls = dns.calls.length;
  await dns.ask(WEB);
  expect(dns.calls).toHaveLength(calls);
  isUp = false;
  await dns.context.clock.advanceAsync(50_000);
  expect((await dns.ask(WEB)).answers).toHaveLength(1);
  await dns.context.clock.advanceAsync(20_000);
  expect((await dns.ask(WEB)).rcode).toBe("SERVFAIL");
});

test("queries share a call only if it is sent after they came", async () => {
  const held: (() => void)[] = [];
  const agent = fakeAgent(() => new Promise((resolve) => held.push(() => resolve(one()))));
  const responder = new Responder(agent, {});
  const together = ["A", "AAAA"].map((type) => responder.respond(queryPacket(WEB, type), "udp"));
  await new Promise(setImmediate);
  const later = responder.respond(queryPacket(WEB), "udp");
  await new Promise(setImmediate);
  expect(agent.calls).toHaveLength(2);
  for (const release of held) release();
  const replies = await Promise.all([...together, later]);
  expect(replies.map((reply) => describeReply(reply!).answers.length)).toEqual([1, 0, 1]);
});

test("a reload takes effect, and a bad one changes nothing", async () => {
  const dns = await serveDns(one);
  dns.server.reload({ serviceTtlMs: { "*": 5_000, "w*": 7_000, "wex*": 9_000 } });
  expect(() => dns.server.reload({ recursors: ["0.0.0.0"] })).toThrow("names no machine");
  expect(() => dns.server.reload({ altDomain: "a..b" })).toThrow('"a..b" cannot be a DNS domain');
  expect((await dns.ask(WEB)).answers).toEqual([`${WEB} 7 A 10.0.0.1`]);
  expect((await dns.ask("constructor.service.consul")).answers).toEqual([
    "constructor.service.consul 5 A 10.0.0.1",
  ]);
});
