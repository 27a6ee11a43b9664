import { TRUNCATED_RESPONSE } from "dns-packet";
import { expect, test } from "vitest";
import { newIp } from "../support/addresses.js";
import { eventually } from "../support/eventually.js";
import { startRecursor } from "./client.js";
import { instance, serveDns } from "./fake-agent.js";

const NAME = "db.example.test";
const knowing = ({ name, type }) => ({
  answers: [{ name, type, ttl: 60, data: { A: "192.0.2.1", AAAA: "2001:db8::1", PTR: NAME }[type] }],
});
const noCatalog = () => Promise.reject(new Error("no servers"));

test.each([false, true])(
  "passes over a closed port, a refusal, silence and a wrong ID (TCP: %s)",
  async (tcp) => {
    const refusing = await startRecursor(() => ({ flags: 5 }));
    const confused = await startRecursor((question) => ({ ...knowing(question), id: 1 }));
    const good = await startRecursor(knowing);
    const recursors = [`${newIp()}:5353`, refusing.address, confused.address, good.address];
    const dns = await serveDns(noCatalog, { recursors });

    const reply = dns.ask(NAME, "A", { tcp });
    await eventually(() => confused.asked.length === 1);
    dns.context.clock.advance(2_000);

    expect((await reply).answers).toEqual([`${NAME} 60 A 192.0.2.1`]);
    expect(good.asked).toEqual([`${tcp ? "tcp" : "udp"} A ${NAME}`]);
    expect(dns.context.counters.get("dns_recursor_failures")).toBe(3);
  },
);

test("NXDOMAIN and TC are final, and reach the client", async () => {
  const first = await startRecursor(({ type }) => ({ flags: type === "A" ? 3 : TRUNCATED_RESPONSE }));
  const second = await startRecursor(knowing);
  const dns = await serveDns(noCatalog, { recursors: [first.address, second.address] });
  expect((await dns.ask(NAME)).rcode).toBe("NXDOMAIN");
  expect((await dns.ask(NAME, "TXT")).flags).toBe("tc");
  expect(second.asked).toEqual([]);
});

test("the random strategy uses every recursor", async () => {
  const both = [await startRecursor(knowing), await startRecursor(knowing)];
  const dns = await serveDns(noCatalog, {
    recursors: both.map(({ address }) => address),
    recursorStrategy: "random",
  });
  for (let count = 0; count < 10; count++) await dns.ask(NAME);
  expect(both.map(({ asked }) => asked.length > 0)).toEqual([true, true]);
});

test("reverse look-ups go on while the servers are down", async () => {
  const dns = await serveDns(noCatalog, { recursors: [(await startRecursor(knowing)).address] });
  expect((await dns.ask("1.2.0.192.in-addr.arpa", "PTR")).answers).toEqual([
    `1.2.0.192.in-addr.arpa 60 PTR ${NAME}`,
  ]);
});

test("a host name is followed in the family that was asked for", async () => {
  const recursors = [(await startRecursor(knowing)).address];
  const dns = await serveDns(() => ({ Nodes: [instance("n1", NAME)] }), { recursors });
  expect((await dns.ask("db.service.consul", "AAAA")).answers).toEqual([
    `db.service.consul 0 CNAME ${NAME}`,
    `${NAME} 0 AAAA 2001:db8::1`,
  ]);
});

test("a recursor that is the agent itself ends in SERVFAIL", async () => {
  const dns = await serveDns(noCatalog);
  dns.server.reload({ recursors: [`127.0.0.1:${dns.address.port}`] });
  expect((await dns.ask(NAME)).rcode).toBe("SERVFAIL");
  expect(dns.context.clock.pending).toBe(0);
});

test("closing ends the wait for a recursor", async () => {
  const silent = await startRecursor(() => undefined);
  const dns = await serveDns(noCatalog, { recursors: [silent.address] });
  const failure = dns.ask(NAME, "A", { tcp: true }).catch((error) => error);
  await eventually(() => silent.asked.length === 1);
  await dns.server.close();
  expect(await failure).toBeInstanceOf(Error);
  await eventually(() => dns.context.clock.pending === 0);
});
