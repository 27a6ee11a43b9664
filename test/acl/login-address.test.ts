import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { expect, test } from "vitest";
import { AuthMethod } from "../../src/acl/login/auth-method.js";
import { parseLoginAddress } from "../../src/acl/login/https.js";
import { RpcClient } from "../../src/rpc/client.js";
import { TlsCredentials } from "../../src/rpc/tls/credentials.js";
import { createContext } from "../../src/runtime/context.js";
import { fileOf } from "../config/samples.js";
import { Authority } from "../rpc/tls/authority.js";
import { defer } from "../support/cleanup.js";

const JWT = `header.${"claims".repeat(80)}.signature`;
const TOKEN = {
  SecretID: "secret",
  CreateTime: "2030-01-01T01:00:00+01:00",
  ExpirationTime: "2030-01-01T00:01:00Z",
};
const authority = new Authority();

async function logInAt(
  answer,
  { pair = authority.issue("server.dc1.consul"), content = JWT as string | Buffer } = {},
) {
  const requests: string[] = [];
  const server = createServer({ cert: readFileSync(pair.certFile), key: readFileSync(pair.keyFile) });
  server.on("request", async (request, response) => {
    requests.push(String(Buffer.concat(await request.toArray())));
    answer(response, requests.at(-1));
  });
  defer(() => server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const context = createContext();
  const identity = { datacenter: "dc1", domain: "consul", node: "web-1" };
  const tls = new TlsCredentials(context, { caFile: authority.caFile, autoEncrypt: {} }, identity);
  const address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const routes = { ...identity, tls, rpc: new RpcClient(context), localAddress: undefined };
  const method = new AuthMethod(
    context,
    { method: "m", bearerFile: fileOf("jwt", content), address },
    routes,
  );
  return { requests, outcome: await method.logIn(new AbortController().signal).catch((error) => error) };
}

const grant = (response) => response.end(JSON.stringify(TOKEN));

test.each([
  ["consul.internal", "https://consul.internal:8501/"],
  ["[::1]:9", "https://[::1]:9/"],
  ["https://consul.internal/consul", "https://consul.internal/consul"],
])("%s is %s", (address, url) => expect(String(parseLoginAddress(address))).toBe(url));

test.each(["http://a:8500", "https://user:hunter2@a", "a/b", "a b"])(
  "%s is refused, and not quoted",
  (address) => {
    expect(() => parseLoginAddress(address)).toThrow(
      /^tsagent.login.address must be (HTTPS,|an address such as)[^@]*$/,
    );
  },
);

test.each([
  ["as it is", JWT],
  ["with a byte order mark and CRLF", `\uFEFF${JWT}\r\n`],
  ["in UTF-16", Buffer.from(`\uFEFF${JWT}\r\n`, "utf16le")],
])("a JWT saved %s gets a token", async (_how, content) => {
  const { requests, outcome } = await logInAt(grant, { content });
  expect(outcome).toEqual({ secret: "secret", lifeMs: 60_000 });
  expect(JSON.parse(requests[0]).BearerToken).toBe(JWT);
});

test.each([
  ["a client's certificate", authority.issue("client.dc1.consul")],
  ["another CA's", new Authority().issue("server.dc1.consul")],
])("the JWT is not sent to a server with %s", async (_what, pair) => {
  expect(await logInAt(grant, { pair })).toMatchObject({ requests: [], outcome: { code: "TLS_FAILED" } });
});

test.each([
  ["echoes the request", (response, body) => response.writeHead(400).end(body), /: 400 /],
  ["redirects", (response) => response.writeHead(307, { Location: "/elsewhere" }).end(), /: 307/],
  ["is a web page", (response) => response.end("<html>"), /is that Consul's API/],
  ["holds no token", (response) => response.end("null"), /holds no token/],
  ["is huge", (response) => response.end(" ".repeat(2 ** 21)), /the reply is over/],
])("a reply that %s is an error without the JWT", async (_what, answer, expected) => {
  const { requests, outcome } = await logInAt(answer);
  expect([requests.length, outcome.message]).toEqual([1, expect.stringMatching(expected)]);
  expect(outcome.message).not.toContain("claims");
});

test.each([
  [502, "Bad Gateway", "CONNECTION_FAILED"],
  [503, "no healthy upstream", "CONNECTION_FAILED"],
  [503, "rate limit exceeded for operation that can only be performed by the leader", "RATE_LIMITED"],
  [500, "token is expired (exp)", "SERVER_ERROR"],
])("%i %s counts as %s", async (status, text, code) => {
  const { outcome } = await logInAt((response) => response.writeHead(status).end(text));
  expect(outcome.code).toBe(code);
});
