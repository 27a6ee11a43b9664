import { createSocket } from "node:dgram";
import { Resolver } from "node:dns/promises";
import { once } from "node:events";
import { connect } from "node:net";
import { expect, test } from "vitest";
import { FrequentNames, OFTEN } from "../../src/dns/frequent-names.js";
import { IDLE_MS, MAX_CONNECTIONS } from "../../src/dns/listener.js";
import { MAX_PENDING_QUERIES, Responder } from "../../src/dns/responder.js";
import { startDns } from "../../src/dns/server.js";
import { frame, unframe } from "../../src/dns/wire/stream.js";
import { newIp } from "../support/addresses.js";
import { defer } from "../support/cleanup.js";
import { manualContext } from "../support/context.js";
import { eventually } from "../support/eventually.js";
import { ask, describeReply, exchange, queryPacket } from "./client.js";
import { fakeAgent, instance, serveDns } from "./fake-agent.js";

const WEB = "web.service.consul";
const one = () => ({ Nodes: [instance("n1", "10.0.0.1")] });
const altered = (packet: Buffer, at: number, ...bytes: number[]) => (packet.set(bytes, at), packet);

test("Node's own resolver reads our replies", async () => {
  const resolver = new Resolver();
  resolver.setServers([`127.0.0.1:${(await serveDns(one)).address.port}`]);
  expect(await resolver.resolve4(WEB)).toEqual(["10.0.0.1"]);
  expect(await resolver.resolveSrv(WEB)).toMatchObject([{ name: "n1.node.dc1.consul", port: 80 }]);
  await expect(resolver.resolve6(WEB)).rejects.toMatchObject({ code: "ENODATA" });
});

test("TCP takes queries in pieces, in a row, and from a client that has closed its side", async () => {
  const socket = connect({ ...(await serveDns(one)).address, noDelay: true });
  const bytes = Buffer.concat(["a", "b", "c"].map((name) => frame(queryPacket(`${name}.service.consul`))));
  await new Promise((resolve) => socket.write(bytes.subarray(0, 1), resolve));
  socket.end(bytes.subarray(1));
  const names: string[] = [];
  for await (const reply of unframe(socket)) names.push(describeReply(reply).question[0]);
  expect(names).toEqual(["a", "b", "c"]);
});

test("connections are capped, and idle ones are closed", async () => {
  const dns = await serveDns(one);
  const open = () =>
    connect(dns.address)
      .on("error", () => {})
      .resume();
  const idle = Array.from({ length: MAX_CONNECTIONS }, open);
  await eventually(() => dns.context.clock.pending === MAX_CONNECTIONS);
  await once(open(), "close");
  dns.context.clock.advance(IDLE_MS);
  await eventually(() => idle.every((socket) => socket.closed));
  expect((await dns.ask(WEB, "A", { tcp: true })).rcode).toBe("NOERROR");
});

test("queries that wait are capped", async () => {
  const responder = new Responder(
    fakeAgent(() => new Promise(() => {})),
    {},
  );
  for (let count = 0; count < MAX_PENDING_QUERIES; count++) void responder.respond(queryPacket(WEB), "udp");
  expect(describeReply((await responder.respond(queryPacket(WEB), "udp"))!).rcode).toBe("SERVFAIL");
});

test.each([
  ["no question", altered(queryPacket(WEB), 5, 0), "FORMERR"],
  ["a cut question", queryPacket(WEB).subarray(0, 20), "FORMERR"],
  ["a name that points into the header", altered(queryPacket(WEB), 12, 0xc0, 4), "FORMERR"],
  ["an update", altered(queryPacket(WEB), 2, 5 << 3), "NOTIMP"],
])("%s is turned down", async (_what, packet, rcode) => {
  expect(describeReply(await exchange((await serveDns(one)).address, packet)).rcode).toBe(rcode);
});

test("a later version of EDNS gets BADVERS", async () => {
  const packet = queryPacket(WEB, "A", { edns: 1232 });
  const reply = describeReply(
    await exchange((await serveDns(one)).address, altered(packet, packet.length - 5, 1)),
  );
  expect(reply).toMatchObject({ answers: [], opt: { extendedRcode: 1, ednsVersion: 0 } });
});

test("replies and scraps get no answer", async () => {
  const responder = new Responder(fakeAgent(one), {});
  expect(await responder.respond(altered(queryPacket(WEB), 2, 0x80), "udp")).toBeUndefined();
  expect(await responder.respond(Buffer.alloc(11), "udp")).toBeUndefined();
});

test("a taken port is named, and nothing stays bound", async () => {
  const [free, taken] = [newIp(), newIp()].map((host) => ({ host, port: 8600 }));
  const holder = createSocket("udp4").bind(taken.port, taken.host);
  defer(() => holder.close());
  await once(holder, "listening");
  await expect(startDns(fakeAgent(one), { listen: [free, taken] })).rejects.toMatchObject({
    code: "ADDRESS_IN_USE",
    message: expect.stringContaining(`${taken.host}:8600`),
  });
  const server = await startDns(fakeAgent(one), { listen: [free] });
  defer(() => server.close());
  expect((await ask(free, WEB)).answers).toHaveLength(1);
});

test("on 0.0.0.0, SO_REUSEADDR, which admits any user, cannot take our UDP port", async () => {
  const { port } = (await serveDns(one, { listen: [{ host: "0.0.0.0", port: 0 }] })).address;
  for (const address of ["0.0.0.0", "127.0.0.1"]) {
    const other = createSocket({ type: "udp4", reuseAddr: true });
    defer(() => other.close());
    await expect(once(other.bind(port, address), "listening")).rejects.toMatchObject({ code: "EADDRINUSE" });
  }
  expect((await ask({ host: "127.0.0.1", port }, WEB, "A")).rcode).toBe("NOERROR");
});

test("a name that stays frequent asks for its stream only once in several questions", () => {
  const names = new FrequentNames(manualContext().clock);
  expect(Array.from({ length: 3 * OFTEN }, () => names.note("web")).filter(Boolean)).toHaveLength(3);
});
