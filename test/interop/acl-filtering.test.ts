import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { eventually, tempDir } from "../support/index.js";
import { newNode, SecuredCluster } from "./secured-cluster.js";

let cluster: SecuredCluster;
beforeAll(async () => {
  cluster = await SecuredCluster.start();
});

const read = (resource: string, name: string) => `${resource} "${name}" { policy = "read" }`;

test("status and readiness show a token only what it may read", async () => {
  const node = newNode();
  const [token, mayNotRegister] = await Promise.all([
    cluster.token(read("agent", node.name), read("service", "web")),
    cluster.token(read("key", "a")),
  ]);
  const { http, root } = await cluster.startAgent(node, {
    acl: { tokens: { agent: cluster.rootToken, config_file_service_registration: cluster.rootToken } },
    services: [
      { name: "web", check: { ttl: "1h" } },
      { name: "secret", token: mayNotRegister, check: { ttl: "1h" } },
    ],
    checks: [{ name: "secret-disk", ttl: "1h" }],
  });
  await eventually(async () => expect((await root.get("/v1/tsagent/status")).reason).toContain("secret"));
  expect((await root.get("/v1/tsagent/status")).servers).toHaveLength(1);

  const { text, headers } = await http.request("GET", "/v1/tsagent/status", { token });
  expect(JSON.parse(text)).toMatchObject({
    ready: false,
    servers: [],
    services: [{ id: "web" }],
    checks: [{ id: "service:web" }],
  });
  expect(text).not.toContain("secret");
  expect(headers["x-consul-results-filtered-by-acls"]).toBe("true");
  expect((await http.request("GET", "/v1/tsagent/ready", { token })).text).toContain("may not read");
});

test("an event watch gets only the events that its token, or else the default one, may read", async () => {
  const folder = tempDir();
  const watch = (file: string, token?: string) => ({
    type: "event",
    token,
    args: ["sh", "-c", 'cat >> "$0"', join(folder, file)],
  });
  const [own, fallback] = await Promise.all(
    ["own", "default"].map((name) => cluster.token(read("event", name), read("event", "last"))),
  );
  const { root } = await cluster.startAgent(newNode(), {
    acl: { tokens: { agent: cluster.rootToken, default: fallback } },
    watches: [watch("own", own), watch("default")],
  });
  for (const name of ["own", "default", "secret", "last"]) {
    await root.put(`/v1/event/fire/${name}`);
    await eventually(async () => (await root.get(`/v1/event/list?name=${name}`)).length > 0);
  }
  const namesIn = (file: string) => {
    const text = existsSync(join(folder, file)) ? readFileSync(join(folder, file), "utf8") : "";
    return [...text.matchAll(/"Name":"(\w+)"/g)].map((match) => match[1]);
  };
  await eventually(() => expect(namesIn("own")).toEqual(["own", "last"]));
  await eventually(() => expect(namesIn("default")).toEqual(["default", "last"]));
});

test("what one token has cached is not shown to another, or to a caller without one", async () => {
  const node = newNode();
  const { http, root } = await cluster.startAgent(node, {
    acl: { tokens: { agent: cluster.rootToken } },
    services: [{ name: "cached", tags: ["secret"], token: cluster.rootToken }],
  });
  await root.request("POST", "/v1/query", { body: { Name: "cached", Service: { Service: "cached" } } });
  const stranger = await cluster.token(read("key", "a"));
  for (const path of [
    "health/service/cached",
    "catalog/service/cached",
    "catalog/services",
    "query/cached/execute",
  ]) {
    const shownTo = async (token?: string) =>
      (await http.request("GET", `/v1/${path}?cached`, { token })).text;
    await eventually(async () =>
      (await http.request("GET", `/v1/${path}`, { token: cluster.rootToken })).text.includes("secret"),
    );
    await eventually(async () => expect(await shownTo(cluster.rootToken)).toContain("secret"));
    expect(`${await shownTo(stranger)} ${await shownTo()}`).not.toContain("secret");
  }
});
