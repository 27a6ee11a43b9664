import { encode } from "dns-packet";
import fc from "fast-check";
import { expect, test } from "vitest";
import { parseName, parseReverseName } from "../../src/dns/names.js";
import { decodeAddresses } from "../../src/dns/recursors.js";
import { decodeQuery, type Query } from "../../src/dns/wire/query.js";
import { isEncodable, Type } from "../../src/dns/wire/records.js";
import { encodeReply } from "../../src/dns/wire/reply.js";
import { frame, unframe } from "../../src/dns/wire/stream.js";
import { describeReply, queryPacket } from "../dns/client.js";
import { fuzz, mutationsOf } from "../support/fuzz.js";

const WEB = "web.service.consul";
const PLAIN = { maxBytes: 512, maxAnswers: 3, markTruncated: false, compress: true };
const RECORDS = [
  { name: WEB, type: "CNAME", data: "db.example.test" },
  { name: "db.example.test", type: "A", data: "192.0.2.1" },
  { name: "db.example.test", type: "AAAA", data: "2001:db8::1" },
  { name: WEB, type: "TXT", data: ["a", "b"] },
];

test("any packet is ignored, turned down, or gets a well-formed reply with its own question", () => {
  const samples = [
    queryPacket(WEB),
    queryPacket(WEB, "SRV", { edns: 1232, subnet: "10.1.2.0/24" }),
    encode({ questions: [{ name: WEB, type: "A" }], additionals: RECORDS }),
  ];
  fuzz(
    fc.property(mutationsOf(samples), fc.boolean(), (packet, compress) => {
      const query = decodeQuery(packet);
      if (typeof query !== "object") return true;
      const answers = [{ name: query.name, ttl: 0, type: Type.CNAME, target: "n1.node.consul" }];
      const bytes = encodeReply(query, { rcode: 0, flags: 0, answers }, { ...PLAIN, compress });
      const reply = describeReply(bytes);
      const isEchoed = bytes.compare(packet, 12, query.questionEnd, 12, query.questionEnd) === 0;
      return (
        bytes.length <= 512 &&
        isEchoed &&
        (reply.flags.includes("tc") || reply.answers[0] === `${reply.question} 0 CNAME n1.node.consul`)
      );
    }),
  );
});

test("any records are cut to the limit with exactly their glue, and read back as they were", () => {
  const query = decodeQuery(queryPacket(WEB, "SRV")) as Query;
  const label = fc.constantFrom("a", "A", "é", "node", "consul", "service", "x".repeat(63));
  const names = fc.array(label, { minLength: 1, maxLength: 3 }).map((labels) => labels.join("."));
  fuzz(
    fc.property(
      fc.array(names, { minLength: 1 }),
      fc.integer({ min: 512, max: 900 }),
      fc.boolean(),
      (targets, maxBytes, compress) => {
        const answers = targets.map((target) => ({
          name: WEB,
          ttl: 1,
          type: Type.SRV,
          weight: 2,
          port: 3,
          target,
        }));
        const glue = new Map(targets.map((name) => [name, [{ name, ttl: 1, type: Type.A, ip: "10.0.0.1" }]]));
        const limits = { maxBytes, maxAnswers: Infinity, markTruncated: true, compress };
        const reply = describeReply(encodeReply(query, { rcode: 0, flags: 0, answers, glue }, limits));
        const sent = targets.slice(0, reply.answers.length);
        return (
          reply.size <= maxBytes &&
          sent.length > 0 &&
          reply.flags.includes("tc") === sent.length < targets.length &&
          reply.answers.join() === sent.map((target) => `${WEB} 1 SRV 1 2 3 ${target}`).join() &&
          reply.extras.join() === [...new Set(sent)].map((name) => `${name} 1 A 10.0.0.1`).join()
        );
      },
    ),
  );
});

test("whatever a recursor sends, the records that we take from it can be sent on", () => {
  const query = decodeQuery(queryPacket(WEB)) as Query;
  fuzz(
    fc.property(mutationsOf([encode({ type: "response", answers: RECORDS })]), (packet) => {
      const answers = decodeAddresses(packet);
      const limits = { ...PLAIN, maxBytes: 4096, maxAnswers: Infinity };
      const reply = describeReply(encodeReply(query, { rcode: 0, flags: 0, answers }, limits));
      return reply.answers.length === answers.length && answers.every(({ name }) => isEncodable(name));
    }),
  );
});

test("no labels make the name parsers throw, or ask the servers for an empty name", () => {
  const label = fc.constantFrom(
    ..."service node query addr dc _ _tcp _web web 0a000001 1 f in-addr ip6 arpa".split(" "),
  );
  fuzz(
    fc.property(fc.array(label, { maxLength: 7 }), fc.boolean(), (labels, isSrv) => {
      const lookup = parseName(labels, isSrv);
      return parseReverseName(labels) !== "" && ![lookup?.service, lookup?.node, lookup?.query].includes("");
    }),
  );
});

test("a stream gives the same messages wherever it is cut", () =>
  fuzz(
    fc.asyncProperty(fc.array(fc.uint8Array(), { maxLength: 4 }), fc.nat(), async (messages, cut) => {
      const bytes = Buffer.concat(messages.map((message) => frame(Buffer.from(message))));
      const at = cut % (bytes.length + 1);
      const read: string[] = [];
      for await (const message of unframe([bytes.subarray(0, at), bytes.subarray(at)]))
        read.push(message.join());
      expect(read).toEqual(messages.map((message) => message.join()));
    }),
  ));
