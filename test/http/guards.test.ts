import { once } from "node:events";
import { expect, test } from "vitest";
import { MAX_FEEDS } from "../../src/http/reads/feeds.js";
import {
  MAX_ARRIVING_BYTES,
  MAX_BODY_BYTES,
  MAX_HEAD_BYTES,
  MAX_REQUESTS,
} from "../../src/http/serving/limits.js";
import { Topic } from "../../src/runtime/topic.js";
import { eventually } from "../support/eventually.js";
import { head, sendRaw, serveLocally } from "./local.js";

const REGISTER = "/v1/agent/service/register";

test("a body over the cap is refused by its declared size, or as it arrives in chunks", async () => {
  const { http } = await serveLocally();
  const declared = await sendRaw(http, head(`PUT ${REGISTER}`, `Content-Length: ${MAX_BODY_BYTES + 1}`));
  const chunk = `10000\r\n${" ".repeat(0x10000)}\r\n`;
  const chunked = await sendRaw(
    http,
    head(`PUT ${REGISTER}`, "Transfer-Encoding: chunked") + chunk.repeat(9),
  );
  for (const { heard } of [declared, chunked]) {
    await eventually(() => expect(heard()).toMatch(/^HTTP\/1.1 413.*max size: 524288 bytes/s));
  }
});

test("unfinished large bodies share one cap, which spares small ones and is given back", async () => {
  const { http } = await serveLocally();
  const unfinished =
    head(`PUT ${REGISTER}`, `Content-Length: ${MAX_BODY_BYTES}`) + " ".repeat(MAX_BODY_BYTES - 1);
  const count = MAX_ARRIVING_BYTES / MAX_BODY_BYTES + 2;
  const senders = await Promise.all(Array.from({ length: count }, () => sendRaw(http, unfinished)));
  await eventually(() => senders.some(({ heard }) => heard().startsWith("HTTP/1.1 429")));
  await http.put(REGISTER, { Name: "small" });
  for (const { socket } of senders) socket.destroy();
  await eventually(() => http.put(REGISTER, '{"Name":"large"}'.padEnd(MAX_BODY_BYTES)));
});

test("headers over the cap are refused", async () => {
  const { http } = await serveLocally();
  const { received } = await sendRaw(
    http,
    head("GET /v1/agent/self", `X-Long: ${"x".repeat(MAX_HEAD_BYTES)}`),
  );
  expect(await received).toMatch(/^HTTP\/1.1 431/);
});

test("pipelined blocking queries count against the cap on requests, until their connection closes", async () => {
  const { http } = await serveLocally();
  const { socket } = await sendRaw(http, head("GET /v1/event/list?index=1").repeat(MAX_REQUESTS));
  await eventually(async () => (await http.request("GET", "/v1/agent/checks")).status === 429);
  socket.destroy();
  await eventually(() => http.get("/v1/agent/checks"));
});

test("one client's connections can be capped", async () => {
  const { http, agent } = await serveLocally({ http: { maxConnectionsPerClient: 1 } });
  const first = await sendRaw(http, head("GET /v1/agent/checks"));
  await once(first.socket, "data");
  await expect(http.get("/v1/agent/checks")).rejects.toThrow();
  expect(agent.context.counters.get("http_connections_refused")).toBe(1);
  first.socket.destroy();
  await eventually(() => http.get("/v1/agent/checks"));
});

test("log streams are capped, and a reader that falls behind loses lines and holds no more memory", async () => {
  const lines = new Topic<string>();
  const { http, agent } = await serveLocally({
    hooks: { subscribeToLog: (_wanted, write) => lines.on(write) },
  });
  const readers = await Promise.all(
    Array.from({ length: MAX_FEEDS }, () => sendRaw(http, head("GET /v1/agent/monitor"))),
  );
  await eventually(() => readers.every(({ heard }) => heard().startsWith("HTTP/1.1 200")));
  expect((await http.request("GET", "/v1/agent/monitor")).status).toBe(429);
  for (let line = 0; line < 10; line++) lines.emit("x".repeat(64 * 1024));
  expect(agent.context.counters.get("http_stream_lines_dropped")).toBeGreaterThan(0);

  for (const { socket } of readers) socket.destroy();
  await eventually(async () => {
    const next = await sendRaw(http, head("GET /v1/agent/monitor"));
    expect(String(await once(next.socket, "data"))).toMatch(/^HTTP\/1.1 200/);
  });
});

test("streams that are asked for at one moment are capped too", async () => {
  let subscribed = 0;
  const { http } = await serveLocally({ hooks: { subscribeToLog: () => (subscribed++, () => {}) } });
  const { heard } = await sendRaw(http, head("GET /v1/agent/monitor").repeat(MAX_FEEDS + 10));
  await eventually(() => heard().startsWith("HTTP/1.1 200"));
  expect(subscribed).toBe(MAX_FEEDS);
});

test("a body that is nested too deeply for the stack is a 400", async () => {
  const { http } = await serveLocally();
  const body = `{"Name":"web","Proxy":${"[".repeat(100_000)}1${"]".repeat(100_000)}}`;
  const { heard } = await sendRaw(http, head(`PUT ${REGISTER}`, `Content-Length: ${body.length}`) + body);
  await eventually(() => heard().startsWith("HTTP/1.1"));
  expect(heard()).toMatch(/^HTTP\/1.1 400/);
});

test.each([
  ["off", 400],
  ["local", 400],
  ["all", 200],
] as const)("with script checks %s, registering one over HTTP is a %i", async (scriptChecks, status) => {
  const { http, agent } = await serveLocally({ agent: { scriptChecks } });
  const check = { Name: "script", Args: ["true"], Interval: "1h" };
  for (const [path, body] of [
    ["/v1/agent/check/register", check],
    [REGISTER, { Name: "web", Checks: [check] }],
  ] as const) {
    expect((await http.request("PUT", path, { body })).status).toBe(status);
  }
  expect(agent.local.checks.size).toBe(status === 200 ? 2 : 0);
});

test("http_config adds headers, blocks paths however they are spelt, and limits who may write", async () => {
  const options = {
    responseHeaders: { "X-Frame-Options": "deny" },
    blockEndpoints: ["/v1/agent/self"],
    allowWriteFrom: ["10.0.0.0/8"],
  };
  const { http, server } = await serveLocally({ http: options });
  for (const path of ["/v1/agent/self", "/v1/agent/%73elf", "/v1%2Fagent/self"]) {
    expect(await http.request("GET", path)).toMatchObject({
      status: 403,
      headers: { "x-frame-options": "deny" },
    });
  }
  await http.get("/v1/agent/checks");
  await expect(http.put(REGISTER, { Name: "web" })).rejects.toThrow("403: Access is restricted");

  await expect(server.reload({ allowWriteFrom: ["everyone"] })).rejects.toThrow("allow_write_http_from");
  await expect(server.reload({ responseHeaders: { A: "b\r\nc" } })).rejects.toThrow("response_headers");
  await server.reload({ allowWriteFrom: ["127.0.0.0/8"] });
  await http.put(REGISTER, { Name: "web" });
});

test("under ACLs with no server to ask, only the recovery token gets in, and readiness keeps its reason", async () => {
  const { http } = await serveLocally({ agent: { acl: { enabled: true, tokens: { recovery: "rescue" } } } });
  expect((await http.request("GET", "/v1/agent/self", { token: "any" })).status).toBe(403);
  expect((await http.request("PUT", REGISTER, { token: "rescue", body: { Name: "web" } })).status).toBe(403);
  await http.get("/v1/agent/self", { token: "rescue" });
  expect(await http.request("GET", "/v1/tsagent/ready")).toMatchObject({ status: 503, text: "not ready\n" });
  expect((await http.request("GET", "/v1/tsagent/ready", { token: "rescue" })).text).toMatch(
    /^not ready: \w+/,
  );
});

test("a caller's text stays text in headers and metrics", async () => {
  const { http } = await serveLocally();
  const { headers } = await http.request(
    "GET",
    `/v1/agent/health/service/name/${encodeURIComponent("服务")}`,
  );
  expect(headers["x-consul-reason"]).toBe("ServiceName %E6%9C%8D%E5%8A%A1 Not Found");
  expect((await http.request("GET", "/v1/agent/health/service/name/a%0D%0AX-Evil:%201")).status).toBe(400);
  await http.put(REGISTER, { Name: 'evil"}\nfake_metric 1', ID: "__proto__" });
  expect(Object.keys(await http.get("/v1/agent/services"))).toEqual(["__proto__"]);
  expect((await http.request("GET", "/v1/agent/metrics?format=prometheus")).text).not.toContain(
    "fake_metric",
  );
});

test.each(["ns=team", "partition=a"])("?%s is refused, not answered from here", async (query) => {
  const { http } = await serveLocally();
  expect(await http.request("GET", `/v1/health/service/web?${query}`)).toMatchObject({
    status: 400,
    text: expect.stringContaining("Consul Enterprise feature"),
  });
});
