import { randomBytes } from "node:crypto";
import { gunzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { eventually, startServer } from "../../support/index.js";
import { fileOf, newNode, SecuredCluster } from "../secured-cluster.js";
import { startOurs } from "./pair.js";

test("the consul command saves a snapshot of several megabytes through us, and restores it", async () => {
  const server = await startServer();
  const agent = await startOurs(server);
  const file = fileOf("", "backup.snap");
  const cli = (...args: string[]) => server.cli(args, { env: { CONSUL_HTTP_ADDR: agent.http.url } });
  const value = randomBytes(500_000);
  for (let key = 0; key < 8; key++) await server.http.put(`/v1/kv/${key}`, value);

  expect((await cli("snapshot", "save", file)).stdout).toContain("Saved and verified");
  await server.http.delete("/v1/kv/?recurse");
  expect((await cli("snapshot", "restore", file)).stdout).toContain("Restored snapshot");
  expect((await agent.http.request("GET", "/v1/kv/7?raw")).bytes.equals(value)).toBe(true);

  // More than may be open at once, so each must have let go of its place.
  for (let times = 0; times < 6; times++) await agent.http.get("/v1/snapshot");
});

test("snapshots go over TLS, with the caller's token", async () => {
  const cluster = await SecuredCluster.start();
  const { http, root } = await cluster.startAgent(newNode(), {
    acl: { tokens: { agent: cluster.rootToken } },
  });
  await eventually(() => root.put("/v1/kv/kept", "before"));
  // More than the kernel buffers, so that a reset at the end would cut it short.
  for (let key = 0; key < 8; key++) await root.put(`/v1/kv/${key}`, randomBytes(500_000));
  const { bytes } = await root.request("GET", "/v1/snapshot");
  for (let times = 0; times < 8; times++) gunzipSync((await root.request("GET", "/v1/snapshot")).bytes);
  await root.put("/v1/kv/kept", "after");

  // The server hangs up on the larger one while it is still being sent.
  for (const body of ["small", bytes]) {
    const refused = await http.request("PUT", "/v1/snapshot", { body });
    expect(refused).toMatchObject({ status: 403, text: expect.stringContaining("Permission denied") });
  }
  await root.put("/v1/snapshot", bytes);
  await eventually(async () => (await root.request("GET", "/v1/kv/kept?raw")).text === "before");
});
