import { once } from "node:events";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { get as getSecurely } from "node:https";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startHttp } from "../../src/http/server.js";
import { Authority, type Issued } from "../rpc/tls/authority.js";
import { newIp } from "../support/addresses.js";
import { spawnProcess } from "../support/process.js";
import { tempDir } from "../support/temp.js";
import { head, sendRaw, serveLocally } from "./local.js";

async function statusOf(request: ReturnType<typeof get>) {
  const [response] = await once(request, "response");
  return response.resume().statusCode;
}

test("a Unix socket is private, and replaces one that a killed process left but not one in use", async () => {
  const path = join(tempDir(), "api.sock");
  const holder = spawnProcess(process.execPath, [
    "-e",
    "net.createServer().listen(process.argv[1], () => console.log('up'))",
    path,
  ]);
  await holder.waitForOutput(/up/);
  const http = { listeners: [{ path }] };
  await expect(serveLocally({ http })).rejects.toMatchObject({ code: "ADDRESS_IN_USE" });
  await holder.kill();

  const { server } = await serveLocally({ http });
  expect(server.addresses).toEqual([`unix://${path}`]);
  expect(statSync(path).mode & 0o777).toBe(0o600);
  expect(await statusOf(get({ socketPath: path, path: "/v1/agent/self" }))).toBe(200);
});

test("a file in a socket's place is left alone, and a path that is too long is refused", async () => {
  const path = join(tempDir(), "notes");
  writeFileSync(path, "mine");
  await expect(serveLocally({ http: { listeners: [{ path }] } })).rejects.toThrow(path);
  expect(readFileSync(path, "utf8")).toBe("mine");
  await expect(serveLocally({ http: { listeners: [{ path: path + "x".repeat(100) }] } })).rejects.toThrow(
    "at most",
  );
});

test("a port in use is named, and the listeners before it are closed again", async () => {
  const { agent, http } = await serveLocally();
  const { hostname: host, port } = new URL(http.url);
  const free = { host: newIp(), port: 8500 };
  await expect(startHttp(agent, { listeners: [free, { host, port: Number(port) }] })).rejects.toMatchObject({
    code: "ADDRESS_IN_USE",
    message: expect.stringContaining(`${host}:${port}`),
  });
  await (await startHttp(agent, { listeners: [free] })).close();
});

test("HTTPS admits only the CA's clients, and takes a new certificate on reload", async () => {
  const [first, second] = [new Authority(), new Authority()];
  const tlsOf = (authority: Authority) => ({
    caFile: authority.caFile,
    ...authority.issue("agent"),
    verifyIncoming: true,
  });
  const { http, server } = await serveLocally({
    http: { listeners: [{ host: newIp(), port: 0, secure: true }], tls: tlsOf(first) },
  });
  const call = (trusted: Authority, own?: Issued) =>
    statusOf(
      getSecurely(`${http.url}/v1/agent/self`, {
        agent: false,
        servername: "agent",
        ca: readFileSync(trusted.caFile),
        ...(own && { cert: readFileSync(own.certFile), key: readFileSync(own.keyFile) }),
      }),
    );
  expect(await call(first, first.issue("app"))).toBe(200);
  await expect(call(first)).rejects.toThrow();
  await expect(call(first, second.issue("app"))).rejects.toThrow();

  await expect(server.reload({ tls: { ...tlsOf(second), keyFile: second.caFile } })).rejects.toThrow(
    "key_file",
  );
  expect(await call(first, first.issue("app"))).toBe(200);
  await server.reload({ tls: tlsOf(second) });
  expect(await call(second, second.issue("app"))).toBe(200);
  await expect(call(second, first.issue("app"))).rejects.toThrow();
});

test("HTTPS without a certificate does not start", async () => {
  const listeners = [{ host: newIp(), port: 0, secure: true }];
  await expect(serveLocally({ http: { listeners } })).rejects.toThrow("HTTPS needs cert_file and key_file");
});

test.each([
  { host: "0.0.0.0", enabled: false, warns: true },
  { host: "0.0.0.0", enabled: true, warns: false },
  { host: "127.0.0.1", enabled: false, warns: false },
])("on $host with ACLs $enabled, a warning: $warns", async ({ host, enabled, warns }) => {
  const { log } = await serveLocally({
    agent: { acl: { enabled } },
    http: { listeners: [{ host, port: 0 }] },
  });
  expect(log.lines.some(({ level, message }) => level === "warn" && message.includes("without ACLs"))).toBe(
    warns,
  );
});

test("closing ends blocked queries, streams and half-sent requests", async () => {
  const { http, server } = await serveLocally();
  const requests = [head("GET /v1/event/list?index=1"), head("GET /v1/agent/metrics/stream"), "GET /v1/ag"];
  const connections = await Promise.all(requests.map((text) => sendRaw(http, text)));
  await once(connections[1].socket, "data");
  await server.close();
  const [blocked, stream] = await Promise.all(connections.map(({ received }) => received));
  expect(blocked).toBe("");
  expect(stream).toMatch(/^HTTP\/1.1 200/);
});

test("agent/leave is answered even when leaving closes the server first", async () => {
  const { http, server } = await serveLocally({ hooks: { leave: () => server.close() } });
  expect((await http.request("PUT", "/v1/agent/leave")).status).toBe(200);
});
