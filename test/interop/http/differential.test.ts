import { once } from "node:events";
import { get } from "node:http";
import { beforeAll, expect, test } from "vitest";
import { type Consul, eventually, newIp, startGoClient, startServer } from "../../support/index.js";
import { hasLeft } from "../../support/scenario.js";
import { CASES } from "./cases.js";
import { expectSame, type Side, sideOf } from "./compare.js";
import { INTENDED } from "./intended.js";
import { routesMissingFrom, startOurs } from "./pair.js";

const [primaryKey, key] = [1, 2].map((byte) => Buffer.alloc(32, byte).toString("base64"));

let server: Consul;
let ours: Side;
let go: Side;
beforeAll(async () => {
  const config = { encrypt: primaryKey, translate_wan_addrs: true };
  const ip = newIp();
  [server] = await Promise.all([
    startServer({ ip, config }),
    startServer({
      config: { ...config, datacenter: "dc2", retry_join_wan: [ip], retry_interval_wan: "250ms" },
    }),
  ]);
  await eventually(() => server.http.get("/v1/catalog/nodes?dc=dc2"));
  const clients = [startOurs(server, config), startGoClient({ join: [server.address], config })];
  [ours, go] = await Promise.all(clients.map(async (client) => sideOf(await client)));
  for (const side of [ours, go]) Object.assign(side.values, { server: server.ip, primaryKey, key });
});

const BELOW = ["GET /v1/agent/metrics/stream", "PUT /v1/agent/leave"];

test("the cases cover every route, and need every intended difference", () => {
  expect(routesMissingFrom([...CASES.map(({ request }) => request), ...BELOW])).toEqual([]);
  expect(new Set(CASES.flatMap(({ differs }) => differs ?? []))).toEqual(new Set(Object.keys(INTENDED)));
});

test.each(CASES.map((testCase, at) => [at, testCase.request, testCase] as const))(
  "%i: %s",
  (_at, _request, testCase) => expectSame(ours, go, testCase),
);

test("stored coordinates read the same", async () => {
  await eventually(() => server.http.get("/v1/coordinate/node/ext"));
  for (const path of ["coordinate/node/ext", "coordinate/nodes", "catalog/nodes?near=ext"]) {
    await expectSame(ours, go, { request: `GET /v1/${path}` });
  }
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
    (side: Side) =>
      server.http.put("/v1/catalog/register", {
        Node: `db-${side.values.me}`,
        Address: "10.0.0.9",
        Service: { Service: "db" },
      }),
  ],
])("on both, %s blocks until there is a change", async (path, parameter, change) => {
  for (const side of [go, ours]) {
    const versionAfter = async (query = "") => {
      const { headers } = await side.http.request(
        "GET",
        `/v1/${path}${path.includes("?") ? "&" : "?"}${query}`,
      );
      return headers[parameter === "hash" ? "x-consul-contenthash" : "x-consul-index"];
    };
    // A cached answer may still be catching up with the other side's change.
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

test("both stream their log, and we stream metrics in the layout of agent/metrics", async () => {
  const open = async (side: Side, path: string) =>
    (await once(get(`${side.http.url}/v1/agent/${path}`), "response"))[0];
  for (const side of [go, ours]) {
    const log = await open(side, "monitor?loglevel=DEBUG&logjson=true");
    await side.http.put("/v1/agent/check/warn/only");
    expect(JSON.parse(String((await once(log, "data"))[0]).split("\n")[0])).toBeTypeOf("object");
    log.destroy();
  }
  const metrics = await open(ours, "metrics/stream");
  expect(String((await once(metrics, "data"))[0])).toMatch(/^{\s+"Timestamp": ".*",\s+"Gauges"/);
  metrics.destroy();
});

test("both answer agent/leave, and leave", async () => {
  const replies = await Promise.all([ours, go].map((side) => side.http.request("PUT", "/v1/agent/leave")));
  for (const reply of replies) expect(reply).toMatchObject({ status: 200, text: "" });
  await Promise.all([ours, go].map((side) => hasLeft(server, side.values.me)));
});
