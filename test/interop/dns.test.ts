import { beforeAll, describe, expect, test } from "vitest";
import { ask, type AskOptions, startRecursor } from "../dns/client.js";
import { consulIsAtLeast, eventually, startGoClient, startServer } from "../support/index.js";
import { addInstances, fillCatalog } from "./dns-catalog.js";
import { startOurs } from "./http/pair.js";

const TUNED = {
  alt_domain: "example.internal",
  translate_wan_addrs: true,
  dns_config: {
    node_ttl: "30s",
    service_ttl: { "*": "5s", "tw*": "7s", web: "9s" },
    only_passing: true,
    enable_truncate: true,
    udp_answer_limit: 5,
    a_record_limit: 20,
    enable_additional_node_meta_txt: false,
    use_cache: true,
    soa: { refresh: 1, retry: 2, expire: 3, min_ttl: 4 },
  },
};

const NAMES = `
  web.service WEB.Service v1.web.service a.b.web.service v3.web.service v9.web.service web.service.dc1
  _web._tcp.service _web._udp.service _web._tcp _web._v2.service.dc1 twice.service down.service unknown.service
  mixedcase.service six.service dual.service on-host.service outside.service inside.service mixed.service
  self.service consul.service web.service.dc2 abroad.service.dc2 web.service.dc9 web.service.too.many
  n1.node n1.node.dc1 dotted.name.node six.node dual.node hosted.node far.node.dc2 unknown.node
  best.web.query any-web.query any-web.query.dc1 _any-web._tcp.query nothing.query failover.query unknown.query
  0a000001.addr.dc1 20010db8000000000000000000000006.addr.dc1 zzzzzzzz.addr.dc1 service node query nonsense
`
  .trim()
  .split(/\s+/)
  .map((name) => `${name}.consul`);
const TYPES = ["A", "AAAA", "SRV", "TXT", "ANY", "MX"];
const REVERSE_SIX = `${[..."20010db8000000000000000000000006"].reverse().join(".")}.ip6.arpa`;

const QUESTIONS: [name: string, type: string, options?: AskOptions][] = [
  ...NAMES.flatMap((name) => TYPES.map((type) => [name, type, { tcp: true }])),
  ...[
    "web.service.consul",
    "n1.node.consul",
    "unknown.service.consul",
    "any-web.query.consul",
    "example.test",
  ].flatMap((name) =>
    [{}, { edns: 1232 }, { edns: 4096, subnet: "10.1.2.0/24" }].map((options) => [name, "A", options]),
  ),
  ...["consul", "web.service.consul"].flatMap((name) =>
    ["SOA", "NS", "AXFR", "A"].map((type) => [name, type]),
  ),
  ...["1.0.0.10", "2.0.1.10", "9.9.9.10", "0.10"].map((name) => [`${name}.in-addr.arpa`, "PTR"]),
  [REVERSE_SIX, "PTR"],
  ["web.service.consul", "SRV"],
  ["web.service.example.internal", "A"],
  ["web.service.example.internal", "SRV"],
  ["unknown.service.example.internal", "A"],
  ["example.test", "A", { tcp: true }],
  ["notconsul", "A"],
];

/**
 * Where we mean to differ from the Go client: the questions (`settings name type`), and one of them with our
 * answer. With `until`, we follow that later Consul, and are compared with it as usual.
 */
const DIFFERENCES = [
  {
    reason: "a host name is followed to its IPv6 addresses, where Consul answers AAAA with A records",
    questions: / (inside|outside|on-host|mixed|hosted)\..* AAAA/,
    example: ["tuned", "outside.service.consul", "AAAA"],
    ours: {
      answers: ["outside.service.consul 5 CNAME db.example.test", "db.example.test 5 AAAA 2001:db8::99"],
    },
  },
  {
    reason: "a name that is not ours is refused with EDNS intact, and Consul 1.7 says SERVFAIL",
    questions: /^default (example.test|notconsul|.*internal) /,
    example: ["default", "example.test", "A", { edns: 1232 }],
    ours: { rcode: "REFUSED", flags: "rd", opt: { udpPayloadSize: 1232 } },
  },
  {
    reason: "an unknown datacenter is NXDOMAIN at once, where Consul's cache retries it",
    questions: /^tuned .*dc9/,
    example: ["tuned", "web.service.dc9.consul"],
    ours: { rcode: "NXDOMAIN" },
  },
  {
    reason: "an unknown datacenter or query is NXDOMAIN, not SERVFAIL",
    until: "1.8.7",
    questions: /dc9|unknown.query/,
    example: ["default", "unknown.query.consul"],
    ours: { rcode: "NXDOMAIN", authority: ["consul 0 SOA ns.consul hostmaster.consul 3600 600 86400 0"] },
  },
  {
    reason: "a prepared query has an RFC 2782 name too",
    until: "1.16.0",
    questions: /_tcp.query/,
    example: ["default", "_best.web._tcp.query.consul", "SRV"],
    ours: { answers: ["_best.web._tcp.query.consul 45 SRV 1 10 80 n1.node.dc1.consul"] },
  },
  {
    reason: "an addr name answers only in its own family",
    until: "1.16.0",
    questions: /0a000001.addr\S* (?!A$|ANY)|6.addr\S* (?!AAAA|ANY)/,
    example: ["default", "0a000001.addr.dc1.consul", "AAAA"],
    ours: { rcode: "NOERROR", answers: [] },
  },
  {
    reason: "answers under alt_domain stay in that domain",
    until: "1.16.0",
    questions: /internal SRV|unknown.*internal/,
    example: ["tuned", "web.service.example.internal", "SRV"],
    ours: { extras: ["n1.node.dc1.example.internal 9 A 10.0.0.1"] },
  },
];

let server;
const pairs = {};

async function startPair(config: object) {
  const agents = await Promise.all([
    startGoClient({ join: [server.address], config }),
    startOurs(server, { ...config, ports: { dns: 8600 } }),
  ]);
  const [go, ours] = agents.map(({ ip }) => ({ host: ip, port: 8600 }));
  for (const agent of [go, ours])
    await eventually(async () => (await ask(agent, "far.node.dc2.consul")).answers.length > 0);
  return { go, ours };
}

/** Order is shuffled, and Consul repeats extras. */
function normalised({ size, answers, authority, extras, opt, ...rest }) {
  const edns = opt && {
    size: opt.udpPayloadSize,
    options: opt.options.map(({ data }) => data.toString("hex")),
  };
  return {
    ...rest,
    edns,
    answers: answers.toSorted(),
    authority: authority.toSorted(),
    extras: [...new Set(extras)].sort(),
  };
}

beforeAll(async () => {
  const data = { A: "192.0.2.1", AAAA: "2001:db8::99", PTR: "example.test" };
  const recursor = await startRecursor(({ name, type }) => ({
    answers: data[type] ? [{ name, type, ttl: 60, data: data[type] }] : [],
  }));
  let remote;
  [server, remote] = await Promise.all([startServer(), startServer({ config: { datacenter: "dc2" } })]);
  await server.http.put(`/v1/agent/join/${remote.ip}:8302?wan=1`);
  await fillCatalog(server, remote);
  await eventually(() => server.http.get("/v1/catalog/nodes?dc=dc2"));
  [pairs.default, pairs.tuned] = await Promise.all([
    startPair({}),
    startPair({ ...TUNED, recursors: [recursor.address] }),
  ]);
});

test.each(["default", "tuned"])(
  "with %s settings, every other answer is the Go client's",
  async (settings) => {
    const { go, ours } = pairs[settings];
    const differences = DIFFERENCES.filter(({ until }) => !until || !consulIsAtLeast(until));
    for (const [name, type, options] of QUESTIONS) {
      const question = `${settings} ${name} ${type}`;
      if (differences.some(({ questions }) => questions.test(question))) continue;
      const [theirs, mine] = await Promise.all(
        [go, ours].map((agent) => ask(agent, name, type, options).then(normalised)),
      );
      expect.soft(mine, `${question} ${JSON.stringify(options)}`).toEqual(theirs);
    }
  },
);

test.each(DIFFERENCES)("$reason", async ({ example: [settings, ...question], ours }) => {
  expect(await ask(pairs[settings].ours, ...question)).toMatchObject(ours);
});

describe.each([9, 111, 5_000])("G5: %i instances", (count) => {
  const name = `many-${count}.service.consul`;
  beforeAll(() => addInstances(server, `many-${count}`, count));

  test.each([
    { options: {}, maxBytes: 512 },
    { options: { edns: 1232 }, maxBytes: 1232 },
    { options: { tcp: true }, maxBytes: 65_535 },
  ])(
    "over $options each reply fits, with only its own extras and no fewer answers than Consul's",
    async ({ options, maxBytes }) => {
      for (const type of ["A", "SRV"]) {
        const [theirs, mine] = await Promise.all(
          [pairs.default.go, pairs.default.ours].map((agent) => ask(agent, name, type, options)),
        );
        expect(mine.size).toBeLessThanOrEqual(maxBytes);
        expect(mine.flags).toBe(theirs.flags);
        expect(new Set(mine.answers).size).toBe(mine.answers.length);
        // Old versions of Consul add the EDNS record after measuring, and so can overshoot by one answer.
        const fitting = theirs.answers.length - (theirs.size > maxBytes ? 1 : 0);
        expect(mine.answers.length).toBeGreaterThanOrEqual(Math.max(1, fitting));
        if (maxBytes === 512) expect(mine.answers).toHaveLength(3);
        const targets = type === "SRV" ? mine.answers.map((answer) => answer.split(" ").at(-1)) : [];
        expect(mine.extras.map((extra) => extra.split(" ")[0])).toEqual(targets);
        expect(Boolean(mine.opt)).toBe("edns" in options);
      }
    },
  );

  test("dns_config's limits and TC are Consul's", async () => {
    for (const options of [{}, { edns: 1232 }, { tcp: true }]) {
      const [theirs, mine] = await Promise.all(
        [pairs.tuned.go, pairs.tuned.ours].map((agent) => ask(agent, name, "A", options)),
      );
      expect([mine.flags, mine.answers.length]).toEqual([theirs.flags, theirs.answers.length]);
    }
  });
});

test("answers are shuffled", async () => {
  const firsts = new Set();
  await eventually(
    async () => firsts.add((await ask(pairs.default.ours, "web.service.consul")).answers[0]).size === 2,
  );
});

test("queries carry the default token, and show only what it may read", async () => {
  const acl = { enabled: true, default_policy: "deny" };
  const guarded = await startServer({
    config: { primary_datacenter: "dc1", acl: { ...acl, tokens: { master: "root" } } },
  });
  const Rules = 'node_prefix "" { policy = "write" } service "open" { policy = "read" }';
  const { ID } = await eventually(() => guarded.http.put("/v1/acl/policy", { Name: "dns", Rules }));
  const { SecretID } = await guarded.http.put("/v1/acl/token", { Policies: [{ ID }] });
  for (const Service of ["open", "secret"])
    await guarded.http.put("/v1/catalog/register", { Node: "n1", Address: "10.0.0.1", Service: { Service } });

  const { ip } = await startOurs(guarded, { ports: { dns: 8600 }, acl: { tokens: { default: SecretID } } });
  const rcodeOf = async (service: string) =>
    (await ask({ host: ip, port: 8600 }, `${service}.service.consul`)).rcode;
  expect([await rcodeOf("open"), await rcodeOf("secret")]).toEqual(["NOERROR", "NXDOMAIN"]);
});
