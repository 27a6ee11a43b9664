import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createTcpServer } from "node:net";
import { beforeAll, expect, test } from "vitest";
import { MAX_HEAD_BYTES } from "../../src/checks/http1.js";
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
    output: expect.stringContaining('invalid header field value for "X-Probe"'),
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

test("a redirect to another host loses every header that may hold a secret", async () => {
  const server = createServer(httpRoutes);
  const other = await serve(server, newIp());
  const secrets = ["Authorization", "Proxy-Authorization", "Cookie", "X-Consul-Token", "X-Api-Key"];
  const header = {
    ...Object.fromEntries(secrets.map((name) => [name, ["secret"]])),
    Host: ["web.example"],
    Accept: ["a/b"],
  };
  const near = echoOf(await get("/redirect/302?to=/echo", { header }));
  expect(near).toMatchObject({ authorization: "secret", host: "web.example" });
  for (const location of [`http://${other}/echo`, `//${other}/echo`]) {
    const arriving = once(server, "request");
    const url = `${base.replace("//", "//me:secret@")}/redirect/302?to=${location}`;
    await runCheck({ kind: "http", url, header });
    const [{ headers }] = await arriving;
    expect(headers).toEqual({
      host: other,
      accept: "a/b",
      "user-agent": "Consul Health Check",
      connection: "close",
    });
  }
});

test.each([
  ["http://:PORT", "127.0.0.1", "/"],
  ["HTTP://LocalHost:PORT?a=b#c", "127.0.0.1", "/?a=b"],
  ["http://web.1.localhost:PORT/a/../b//c", "127.0.0.1", "/a/../b//c"],
  ["http://127.0.0.1:PORT/é x?q={1}%", "127.0.0.1", "/%C3%A9%20x?q={1}%"],
  ["http://::1:PORT/", "::1", "/"],
  ["http://[::1]:PORT/", "::1", "/"],
  ["http://web.localhost:PORT/", "::1", "/"],
])("%s reaches a server on %s, and asks for %s", async (url, host, path) => {
  const address = await serve(
    createServer((request, response) => response.end(request.url)),
    host,
  );
  const { status, output } = await runCheck({
    kind: "http",
    url: url.replace("PORT", address.split(":").at(-1)),
  });
  expect([status, output.split("Output: ")[1]]).toEqual(["passing", path]);
});

test("a body ends at its length, though the server keeps the connection open", async () => {
  const raw = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok and more";
  const address = await serve(createTcpServer((socket) => socket.write(raw)));
  expect((await runCheck({ kind: "http", url: `http://${address}` })).output).toMatch(/Output: ok$/);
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
  ["HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n", "critical", /101 Switching/],
  ["HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok", "passing", /Output: ok$/],
  ["HTTP/1.1  200\r\nMy Header : x\r\nA: b\r\n folded\r\n\r\nok", "passing", /200 Output: ok$/],
  ["HTTP/1.1 103 Hints\r\nLink: a\r\n\r\nHTTP/1.1 503 Down\r\n\r\n", "critical", /503 Down/],
  [
    "HTTP/1.1 200 OK\nContent-Length: 1\nTransfer-Encoding: chunked\n\n1;x\no\n1\nk\n0\n\n",
    "passing",
    /: ok$/,
  ],
  ["HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\nok", "critical", /Content-Length/],
  ["HTTP/1.1 200 OK\r\nno colon\r\n\r\n", "critical", /malformed MIME header line/],
  ["HTTP/1.1 200 OK\r\n", "critical", /unexpected EOF$/],
  ["SSH-2.0-OpenSSH\r\n", "critical", /malformed HTTP response "SSH-2.0-OpenSSH"/],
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

test("headers without end are refused", async () => {
  const raw = `HTTP/1.1 200 OK\r\n${"A: b\r\n".repeat(MAX_HEAD_BYTES / 4)}`;
  const address = await serve(createTcpServer((socket) => socket.write(raw)));
  expect((await runCheck({ kind: "http", url: `http://${address}` })).output).toContain("headers are over");
});
