import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createTcpServer } from "node:net";
import { beforeAll, expect, test } from "vitest";
import { newIp } from "../support/addresses.js";
import { manualCheck, runCheck } from "./run-check.js";
import { httpRoutes, serve } from "./targets.js";

const server = createServer(httpRoutes);
let base: string;
beforeAll(async () => void (base = `http://${await serve(server)}`));

const get = (path: string, probe = {}, ...rest) =>
  runCheck({ kind: "http", url: base + path, ...probe }, ...rest);
const echoOf = ({ output }) => JSON.parse(output.split("Output: ")[1]);

test.each([
  [200, "passing", "OK"],
  [299, "passing", "unknown"],
  [429, "warning", "Too Many Requests"],
  [302, "critical", "Found"],
  [503, "critical", "Service Unavailable"],
])("%i is %s", async (code, status, text) => {
  const output = `HTTP GET ${base}/status/${code}: ${code} ${text} Output: it is ${code}`;
  expect(await get(`/status/${code}`)).toEqual({ status, output });
});

test("sends the method, the body and the headers, which replace the defaults in any case", async () => {
  const header = {
    "X-Probe": ["é", "b"],
    host: ["web.example"],
    "user-agent": ["mine"],
    "Content-Length": ["1"],
  };
  expect(echoOf(await get("/echo", { method: "DELETE", body: "ping", header }))).toEqual({
    method: "DELETE",
    body: "ping",
    host: "web.example",
    "user-agent": "mine",
    accept: "text/plain, text/*, */*",
    connection: "close",
    "x-probe": "é, b",
  });
});

test("a header with a line break is refused, not sent", async () => {
  expect(await get("/echo", { header: { "X-Probe": ["a\r\nX-Other: b"] } })).toEqual({
    status: "critical",
    output: expect.stringContaining("Invalid character in header content"),
  });
});

test("a password in the URL is sent, and kept out of the output", async () => {
  const result = await runCheck({ kind: "http", url: `${base.replace("//", "//me:s%40cret@")}/echo` });
  expect(echoOf(result).authorization).toBe(`Basic ${btoa("me:s@cret")}`);
  expect(result.output).toContain("HTTP GET http://me:***@127.0.0.1");
});

test("a password that makes the URL invalid is kept out of the output too", async () => {
  const result = await runCheck({ kind: "http", url: `${base.replace("//", "//me:se/cr#et@")}/echo` });
  expect(result.output).toBe(`Get "${base.replace("//", "//me:***@")}/echo": Invalid URL`);
});

test("a redirect to another host loses the credentials", async () => {
  const other = await serve(createServer(httpRoutes), newIp());
  const header = { Authorization: ["secret"], "X-Probe": ["kept"], Host: ["web.example"] };
  const near = echoOf(await get("/redirect/302?to=/echo", { header }));
  const far = echoOf(await get(`/redirect/302?to=http://${other}/echo`, { header }));
  expect(near).toMatchObject({ authorization: "secret", host: "web.example" });
  expect([far.authorization, far.host, far["x-probe"]]).toEqual([undefined, other, "kept"]);
});

test("redirects can be turned off", async () => {
  expect(await get("/redirect/302?to=/status/200", { disableRedirects: true })).toMatchObject({
    status: "critical",
    output: expect.stringContaining("302 Found"),
  });
});

test("the lower of the agent's cap and the check's keeps the end of the body", async () => {
  expect((await get("/long", {}, { outputMaxSize: 9 })).output).toMatch(/Output: xxthe end$/);
  expect((await get("/long", {}, { outputMaxSize: 9 }, { outputMaxSize: 3 })).output).toMatch(/Output: end$/);
});

test("a target that does not answer times out, after 10 s by default", async () => {
  const check = manualCheck({ kind: "http", url: `${base}/silent` });
  expect(await check.run(() => once(server, "request"))).toEqual({
    status: "critical",
    output: `Get "${base}/silent": context deadline exceeded (Client.Timeout exceeded while awaiting headers)`,
  });
  expect(check.clock.now()).toBe(10_000);
});

test.each([
  ["HTTP/1.0 200 OK\n\nfine", "passing", /200 OK Output: fine$/],
  ["HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\ncut sh", "passing", /Output: cut sh$/],
  [
    "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n",
    "critical",
    /stopped speaking HTTP|101/,
  ],
  ["SSH-2.0-OpenSSH\r\n", "critical", /Parse Error/],
  ["", "critical", /: EOF$/],
])("the raw reply %j is %s", async (raw, status, output) => {
  const address = await serve(createTcpServer((socket) => socket.once("data", () => socket.end(raw))));
  expect(await runCheck({ kind: "http", url: `http://${address}` })).toEqual({
    status,
    output: expect.stringMatching(output),
  });
});

test.each([
  ["ftp://127.0.0.1/", 'unsupported protocol scheme "ftp"'],
  ["/health", "Invalid URL"],
])("%s is critical, and says why", async (url, reason) => {
  expect(await runCheck({ kind: "http", url })).toEqual({
    status: "critical",
    output: `Get "${url}": ${reason}`,
  });
});
