import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { get } from "node:http";
import { beforeAll, describe, expect, test } from "vitest";
import { type Consul, eventually, startGoClient, startServer } from "../../support/index.js";
import { type Row, TABLE } from "./acl-table.js";
import { ask, fill, type Side, sideOf } from "./compare.js";
import { routesMissingFrom, startOurs } from "./pair.js";

const [master, recovery] = [randomUUID(), randomUUID()];
const [primaryKey, key] = [1, 2].map((byte) => Buffer.alloc(32, byte).toString("base64"));
/** Everything about other names, and nothing about ours. */
const WRONG_RULES = ["agent", "node", "service", "key", "session", "query", "event"]
  .map((resource) => `${resource}_prefix "other" { policy = "write" }`)
  .join("\n");
const LEGACY_ACLS = "2";

let server: Consul;
let agent: Awaited<ReturnType<typeof startOurs>>;
let ours: Side;
let go: Side;
const tokens = new Map<string, string>();

async function tokenFor(Rules: string) {
  if (!tokens.has(Rules)) {
    const { ID } = await server.http.put("/v1/acl/policy", { Name: randomUUID(), Rules });
    tokens.set(Rules, (await server.http.put("/v1/acl/token", { Policies: [{ ID }] })).SecretID);
  }
  return tokens.get(Rules)!;
}

/**
 * An older Consul client starts with legacy ACLs, which refuse anonymous callers where the current ones filter.
 * Its tag changes just before its behaviour, and an answer cached before it joined can pass for the new one.
 */
async function untilLegacyAclsEnd({ http, name }: Consul) {
  await eventually(async () => {
    const members = await http.get("/v1/agent/members", { token: recovery });
    expect(members.find(({ Name }) => Name === name).Tags.acls).not.toBe(LEGACY_ACLS);
    await http.get("/v1/agent/members");
  });
}

beforeAll(async () => {
  const secured = (own: object) => ({
    encrypt: primaryKey,
    primary_datacenter: "dc1",
    acl: { enabled: true, default_policy: "deny", tokens: own },
  });
  server = await startServer({ config: secured({ master, agent: master }) });
  const config = secured({ agent: master, agent_master: recovery });
  const started = await Promise.all([
    startOurs(server, { ...config, log_level: "debug" }),
    startGoClient({ join: [server.address], config }),
  ]);
  agent = started[0];
  await untilLegacyAclsEnd(started[1]);
  await eventually(async () => (await server.checks(started[1].name)).serfHealth === "passing");
  [ours, go] = await Promise.all(started.map((client) => sideOf(client, master)));
  for (const side of [ours, go]) Object.assign(side.values, { server: server.ip, primaryKey, key });
});

/** These only pass the token on, and the differential tests have them. */
const PASSED_ON = /^\w+ \/v1\/(acl\/|operator\/(usage|autopilot\/(health|state)))/;

test("the table has every route", () => {
  const missing = routesMissingFrom(TABLE.map(({ request }) => request));
  expect(missing.filter((route) => !PASSED_ON.test(route))).toEqual([]);
});

describe("tokens", () => {
  test("a token that expires can be sent back as it was read", async () => {
    const admin = { token: master };
    const made = await ours.http.put("/v1/acl/token", { ExpirationTTL: "1h" }, admin);
    expect(Date.parse(made.ExpirationTime) - Date.parse(made.CreateTime)).toBe(3_600_000);
    await ours.http.put(`/v1/acl/token/${made.AccessorID}`, { ...made, Description: "edited" }, admin);
    const stored = await server.http.get(`/v1/acl/token/${made.AccessorID}`);
    expect(stored).toMatchObject({ Description: "edited" });
    expect(Date.parse(stored.ExpirationTime)).toBe(Date.parse(made.ExpirationTime));
  });

  test("an unknown token that deletes something is told of the token, not that the thing is gone", async () => {
    const reply = await ours.http.request("DELETE", `/v1/acl/policy/${randomUUID()}`, {
      token: randomUUID(),
    });
    expect(reply.status).toBe(403);
  });

  test("the parameter beats the header, which beats Authorization, which beats the default token", async () => {
    const [right, wrong] = [
      await tokenFor('agent_prefix "" { policy = "read" }'),
      await tokenFor(WRONG_RULES),
    ];
    const statusOf = async (query: string, headers = {}) =>
      (await ours.http.request("GET", `/v1/agent/self${query}`, { headers })).status;
    const setDefault = (Token: string) =>
      ours.http.put("/v1/agent/token/default", { Token }, { token: recovery });
    expect(await statusOf(`?token=${right}`, { "X-Consul-Token": wrong })).toBe(200);
    expect(await statusOf("", { "X-Consul-Token": wrong, Authorization: `Bearer ${right}` })).toBe(403);
    expect(await statusOf("", { Authorization: `bearer ${right}` })).toBe(200);
    await setDefault(right);
    expect([await statusOf(""), await statusOf("", { Authorization: `Bearer ${wrong}` })]).toEqual([
      200, 403,
    ]);
    await setDefault("");
    expect(await statusOf("")).toBe(403);
  });

  test("a registration cannot take over another's service or check", async () => {
    const register = (body: object, token: string, kind = "service") =>
      ours.http.request("PUT", `/v1/agent/${kind}/register`, { body, token });
    const [victim, thief] = [{ Name: "db", Check: { TTL: "1h" } }, await tokenFor(WRONG_RULES)];
    const attempts = [
      await register(victim, master),
      await register({ Name: "other" }, thief),
      await register({ Name: "other", ID: "db" }, thief),
      await register({ Name: "other", Check: { CheckID: "service:db", TTL: "1h" } }, thief),
      await register({ ID: "service:db", Name: "c", ServiceID: "other", TTL: "1h" }, thief, "check"),
      await register({ Name: "db", Token: master }, thief),
    ];
    expect(attempts.map(({ status }) => status)).toEqual([200, 200, 403, 403, 403, 403]);
    const listed = await ours.http.request("GET", "/v1/agent/services", { token: thief });
    expect(Object.keys(listed.json)).toEqual(["other"]);
    expect(listed.headers["x-consul-results-filtered-by-acls"]).toBe("true");
  });
});

test("no token or key shows in an answer, an error or the log", async () => {
  const answers = await Promise.all([
    ...[
      "agent/self",
      "agent/services",
      "agent/checks",
      "agent/metrics",
      "agent/metrics?format=prometheus",
      "tsagent/status",
    ].map((path) => ask(ours, { request: `GET /v1/${path}`, token: master })),
    ask(ours, { request: `GET /v1/acl/info/${master}?token=${master}` }),
    ask(ours, { request: `PUT /v1/agent/token/${master}`, body: {}, token: master }),
    ask(ours, { request: "PUT /v1/agent/token/agent", body: `{"Token": x${master}}`, token: master }),
  ]);
  const seen = answers.map(({ text }) => text).join() + agent.process.output;
  for (const secret of [master, recovery, primaryKey, ...tokens.values()])
    expect(seen).not.toContain(secret.slice(0, 8));
});

async function attempt(side: Side, row: Row, token: string | undefined, save?: string) {
  if (!row.endless) return ask(side, { request: row.request, body: row.body, token, save });
  const headers = token ? { "X-Consul-Token": token } : {};
  const [response] = await once(get(side.http.url + row.request.split(" ")[1], { headers }), "response");
  response.destroy();
  return { status: response.statusCode, text: "" };
}

test.each(TABLE.map((row) => [row.request, row] as const))(
  "%s, with no token, a wrong one and the right one",
  async (_, row) => {
    const [wrong, right] = [await tokenFor(WRONG_RULES), await tokenFor(row.rules)];
    const sides = row.oursOnly ? [ours] : [ours, go];
    const outcomes = async (token: string | undefined, save?: string) => {
      const replies = await Promise.all(sides.map((side) => attempt(side, row, token, save)));
      return replies.map(({ status, text }, at) => ({
        status,
        reveals: text.includes(fill(sides[at], row.hidden ?? "\0")),
      }));
    };
    const allowed = sides.map(() => ({ status: row.status ?? 200, reveals: row.hidden !== undefined }));

    // Events and coordinates take a moment to show, and only then can their absence mean anything.
    const isRead = row.request.startsWith("GET");
    if (isRead) await eventually(async () => expect(await outcomes(right)).toEqual(allowed));
    for (const token of [undefined, wrong]) {
      const [mine, theirs = mine] = await outcomes(token);
      expect(mine).toEqual(theirs);
      expect(mine).toMatchObject(row.hidden ? { reveals: false } : { status: row.open ? 200 : 403 });
    }
    if (!isRead) expect(await outcomes(right, row.save)).toEqual(allowed);
  },
);
