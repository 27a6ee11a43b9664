import { copyFileSync, readFileSync } from "node:fs";
import { createServer as createPlainServer } from "node:http";
import { createSecureServer } from "node:http2";
import { createServer } from "node:https";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { runHandler } from "../../src/cli/watches/handlers.js";
import { TlsCredentials } from "../../src/rpc/tls/credentials.js";
import { Authority } from "../rpc/tls/authority.js";
import { manualContext } from "../support/context.js";
import { tempDir } from "../support/temp.js";
import { runCheck } from "./run-check.js";
import { httpRoutes, serve } from "./targets.js";

const [inFile, inDirectory, extra] = [new Authority(), new Authority(), new Authority()];
const directory = tempDir();
copyFileSync(inDirectory.caFile, join(directory, "5ed36f99.0"));
vi.stubEnv("SSL_CERT_FILE", inFile.caFile);
vi.stubEnv("SSL_CERT_DIR", `/nowhere:${directory}`);
vi.stubEnv("NODE_EXTRA_CA_CERTS", extra.caFile);

function pairFrom(authority: Authority, name = "web.test") {
  const { certFile, keyFile } = authority.issue(name);
  return { cert: readFileSync(certFile), key: readFileSync(keyFile) };
}
const urlOf = async (server) => `https://${(await serve(server)).replace("127.0.0.1", "localhost")}`;
const echoOf = ({ output }) => JSON.parse(output.split("Output: ")[1]);

test.each([
  ["SSL_CERT_FILE", inFile, "passing"],
  ["SSL_CERT_DIR", inDirectory, "passing"],
  ["NODE_EXTRA_CA_CERTS", extra, "passing"],
  ["no store", new Authority(), "critical"],
])("a certificate whose CA is in %s", async (_where, authority, status) => {
  const url = await urlOf(createServer(pairFrom(authority), httpRoutes));
  expect(await runCheck({ kind: "http", url: `${url}/status/200` })).toMatchObject({ status });
});

test("a server that speaks only HTTP/2 gets the whole request, and its redirects are followed", async () => {
  const server = createSecureServer(pairFrom(inFile), httpRoutes);
  const authorities: unknown[] = [];
  server.on("stream", (_stream, headers) => authorities.push(headers[":authority"]));
  const url = await urlOf(server);
  const header = { Host: ["web.test"], "X-Probe": ["é", "b"], "Keep-Alive": ["1"] };
  const result = await runCheck({
    kind: "http",
    url: `${url}/redirect/307?to=/echo`,
    method: "PUT",
    body: "x",
    header,
  });
  expect(result.output).toContain(": 200 OK Output: ");
  expect(echoOf(result)).toMatchObject({ method: "PUT", body: "x", "x-probe": "é, b" });
  expect(authorities).toEqual(["web.test", "web.test"]);
  expect((await runCheck({ kind: "http", url: `${url}/status/503` })).status).toBe("critical");
  expect((await runCheck({ kind: "http", url: `${url}/status/200`, method: "HEAD" })).status).toBe("passing");
});

test("secrets do not follow a redirect from HTTPS to HTTP on the same host", async () => {
  const plain = (await urlOf(createPlainServer(httpRoutes))).replace("https", "http");
  const url = `${await urlOf(createServer(pairFrom(inFile), httpRoutes))}/redirect/302?to=${plain}/echo`;
  const echo = echoOf(await runCheck({ kind: "http", url, header: { Authorization: ["secret"] } }));
  expect([echo.method, echo.authorization]).toEqual(["GET", undefined]);
});

test.each([
  ["web-1", undefined, "passing"],
  ["web-2", undefined, "critical"],
  ["web-1", "other.test", "critical"],
])(
  "with the agent's TLS, a certificate for %s and the server name %s",
  async (name, tlsServerName, status) => {
    const own = new Authority();
    const identity = { datacenter: "dc1", domain: "consul", node: "web-1" };
    const credentials = new TlsCredentials(manualContext(), { caFile: own.caFile }, identity);
    const address = await serve(createServer(pairFrom(own, name)));
    const probe = { kind: "tcp", address, useTls: true, tlsServerName };
    expect(await runCheck(probe, {}, { agentTls: () => credentials.forChecks() })).toMatchObject({ status });
  },
);

test("a watch's HTTP handler trusts the same CAs", async () => {
  const post = async (authority: Authority) => {
    const url = `${await urlOf(createServer(pairFrom(authority), httpRoutes))}/status/200`;
    const handler = { url, method: "POST", timeoutMs: 10_000 };
    return runHandler(manualContext().clock, handler, { index: 1, json: "[]" }, new AbortController().signal);
  };
  expect(await post(inFile)).toEqual({ output: "it is 200", failure: undefined });
  await expect(post(new Authority())).rejects.toThrow("certificate");
});
