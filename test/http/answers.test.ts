import { gunzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { compressed } from "../../src/http/messages/gzip.js";
import { serverFailure } from "../../src/rpc/server-errors.js";
import { serveLocally } from "./local.js";

test.each([
  ["rate limit exceeded, try again later or against a different server", 429],
  ["rate limit exceeded for operation that can only be performed by the leader, try again later", 503],
])("%j gives a %i", async (text, status) => {
  const caller = { call: () => Promise.reject(serverFailure(text).error) };
  const { http } = await serveLocally({ surroundings: { caller } });
  expect(await http.request("PUT", "/v1/kv/a")).toMatchObject({
    status,
    text: `rpc error making call: ${text}`,
  });
});

test.each([
  { caller: "10.0.0.1", offer: "gzip", size: 1400, gzips: true },
  { caller: "10.0.0.1", offer: "br, GZIP;q=0.5", size: 1400, gzips: true },
  { caller: "10.0.0.1", offer: "gzip", size: 1399, gzips: false },
  { caller: "10.0.0.1", offer: "gzip;q=0, br", size: 1400, gzips: false },
  { caller: "10.0.0.1", offer: undefined, size: 1400, gzips: false },
  { caller: "10.0.0.1", offer: "gzip", size: 8 * 1024 * 1024 + 1, gzips: false },
  { caller: "::ffff:127.0.0.1", offer: "gzip", size: 16_383, gzips: false },
  { caller: undefined, offer: "gzip", size: 16_383, gzips: false },
  { caller: "127.0.0.1", offer: "gzip", size: 16_384, gzips: true },
])("$size bytes for $caller, who takes $offer: gzip is $gzips", ({ caller, offer, size, gzips }) => {
  const request = { headers: { "accept-encoding": offer }, socket: { remoteAddress: caller } };
  const body = "a".repeat(size);
  const bytes = compressed(request as never, body, size);
  expect(bytes && String(gunzipSync(bytes)) === body).toBe(gzips || undefined);
});

const http = { Name: "http", Port: 80, Default: true };

test("a service with named ports has the default one as its port", async () => {
  const agent = await serveLocally();
  await agent.http.put("/v1/agent/service/register", {
    Name: "web",
    Ports: [http, { name: "same", port: 80 }],
  });
  expect(await agent.http.get("/v1/agent/service/web")).toMatchObject({
    Port: 80,
    Ports: [http, { Name: "same", Port: 80, Default: false }],
  });
});

test.each([
  [{ Port: 80, Ports: [http] }, "either port or ports"],
  [{ Ports: [{ ...http, Default: false }] }, "exactly one of its ports must be the default"],
  [{ Ports: [http, { ...http, Name: "b" }] }, "exactly one of its ports must be the default"],
  [{ Ports: [http, { Name: "HTTP", Port: 81 }] }, "the same name"],
  [{ Ports: [{ Port: 80, Default: true }] }, "needs a name"],
  [{ Ports: [{ ...http, Port: 0 }] }, "from 1 to 65535"],
])("%j is refused", async (fields, reason) => {
  const agent = await serveLocally();
  const reply = await agent.http.request("PUT", "/v1/agent/service/register", {
    body: { Name: "web", ...fields },
  });
  expect(reply).toMatchObject({ status: 400, text: expect.stringContaining(reason) });
});

test("settings that are nested too deep to be read back are refused", async () => {
  const agent = await serveLocally();
  const body = `{"Service":{"Proxy":{"Config":${'{"a":'.repeat(5000)}1${"}".repeat(5000)}}}}`;
  const reply = await agent.http.request("PUT", "/v1/catalog/register", { body });
  expect(reply).toMatchObject({ status: 400, text: expect.stringContaining("nested deeper") });
});
