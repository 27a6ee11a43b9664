import { once } from "node:events";
import { get } from "node:http";
import { beforeAll, expect, test } from "vitest";
import { type Consul, eventually, newIp, startGoClient, startServer } from "../../support/index.js";
import { hasLeft } from "../../support/scenario.js";
import { ACL_CASES } from "./acl-cases.js";
import { CASES } from "./cases.js";
import { type Side, sideOf } from "./compare.js";
import { INTENDED } from "./intended.js";
import { routesMissingFrom, startOurs } from "./pair.js";
import { IS_LIVE, Reference } from "./reference.js";

const [primaryKey, key] = [1, 2].map((byte) => Buffer.alloc(32, byte).toString("base64"));
const config = { encrypt: primaryKey, translate_wan_addrs: true };
const clientConfig = { ...config, locality: { region: "north", zone: "north-1" } };

/** Two datacenters, and one client. */
async function startSide(startClient: (server: Consul) => Promise<Parameters<typeof sideOf>[0]>) {
  const ip = newIp();
  const [server, far] = await Promise.all([
    startServer({ ip, config }),
    startServer({
      config: { ...config, datacenter: "dc2", retry_join_wan: [ip], retry_interval_wan: "250ms" },
    }),
  ]);
  await eventually(() => server.http.get("/v1/catalog/nodes?dc=dc2"));
  const side = await sideOf(await startClient(server));
  Object.assign(side.values, {
    server: server.ip,
    serverName: server.name,
    farIp: far.ip,
    farName: far.name,
    primaryKey,
    key,
  });
  return { ...side, server };
}

const reference = new Reference("open");
let ours: Side & { server: Consul };
/** Ours, and in a live run Consul's too. */
let sides: (typeof ours)[];
beforeAll(async () => {
  sides = await Promise.all([
    startSide((server) => startOurs(server, clientConfig)),
    ...(IS_LIVE
      ? [startSide((server) => startGoClient({ join: [server.address], config: clientConfig }))]
      : []),
  ]);
  [ours, reference.client] = sides;
});

const BELOW = ["GET /v1/agent/metrics/stream", "PUT /v1/agent/leave"];

test("the cases cover every route, and need every intended difference", () => {
  const all = [...CASES, ...ACL_CASES];
  expect(routesMissingFrom([...all.map(({ request }) => request), ...BELOW])).toEqual([]);
  expect(new Set(all.flatMap(({ differs }) => differs ?? []))).toEqual(new Set(Object.keys(INTENDED)));
});

test.each(CASES.map((testCase, at) => [at, testCase.request, testCase] as const))(
  "%i: %s",
  (_at, _request, testCase) => reference.expectSame(ours, testCase),
);

test("stored coordinates read the same", async () => {
  for (const { server } of sides) await eventually(() => server.http.get("/v1/coordinate/node/ext"));
  await reference.expectSame(ours, { request: "GET /v1/coordinate/node/ext" });
  for (const path of ["coordinate/nodes", "catalog/nodes?near=ext"])
    expect((await ours.http.get(`/v1/${path}`)).map(({ Node }) => Node)).toContain("ext");
});

test("an index is the server's own", async () => {
  const indexAt = async ({ http }: Side | Consul) =>
    (await http.request("GET", "/v1/catalog/service/db")).headers["x-consul-index"];
  expect(await indexAt(ours)).toBe(await indexAt(ours.server));
});

test.each([
  ["kv/woken", "index", (side: Side) => side.http.put("/v1/kv/woken", side.values.me)],
  [
    "event/list?name=woken",
    "index",
    (side: Side) => side.http.put(`/v1/event/fire/woken?node=${side.values.me}`),
  ],
  [
    "agent/service/web:1",
    "hash",
    (side: Side) => side.http.put("/v1/agent/service/register", { ID: "web:1", Name: "web" }),
  ],
  [
    "health/service/db?cached",
    "index",
    (side: typeof ours) =>
      side.server.http.put("/v1/catalog/register", {
        Node: `db-${side.values.me}`,
        Address: "10.0.0.9",
        Service: { Service: "db" },
      }),
  ],
])("%s blocks until there is a change", async (path, parameter, change) => {
  for (const side of sides) {
    const versionAfter = async (query = "") => {
      const { headers } = await side.http.request(
        "GET",
        `/v1/${path}${path.includes("?") ? "&" : "?"}${query}`,
      );
      return headers[parameter === "hash" ? "x-consul-contenthash" : "x-consul-index"];
    };
    // A cached answer may still be catching up with an earlier change.
    const version = await eventually(async () => {
      const seen = await versionAfter();
      return (await versionAfter(`${parameter}=${seen}&wait=50ms`)) === seen && seen;
    });
    const blocked = versionAfter(`${parameter}=${version}&wait=10m`);
    await versionAfter(`${parameter}=${version}&wait=50ms`);
    await change(side);
    expect(await blocked).not.toBe(version);
  }
});

test("the log streams, and so do metrics, in the layout of agent/metrics", async () => {
  const open = async (side: Side, path: string) =>
    (await once(get(`${side.http.url}/v1/agent/${path}`), "response"))[0];
  for (const side of sides) {
    const log = await open(side, "monitor?loglevel=DEBUG&logjson=true");
    await side.http.put("/v1/agent/check/warn/only");
    expect(JSON.parse(String((await once(log, "data"))[0]).split("\n")[0])).toBeTypeOf("object");
    log.destroy();
  }
  const metrics = await open(ours, "metrics/stream");
  expect(String((await once(metrics, "data"))[0])).toMatch(/^{\s+"Timestamp": ".*",\s+"Gauges"/);
  metrics.destroy();
});

test("agent/leave answers, and leaves", async () => {
  const replies = await Promise.all(sides.map((side) => side.http.request("PUT", "/v1/agent/leave")));
  for (const reply of replies) expect(reply).toMatchObject({ status: 200, text: "" });
  await Promise.all(sides.map((side) => hasLeft(side.server, side.values.me)));
});
