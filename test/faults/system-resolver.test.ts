import { expect, test } from "vitest";
import { Network, runCli, startServer } from "../support/index.js";

test("on port 53, a wrapped command finds a service through the C library's resolver", async () => {
  const [serverHost, host] = await (await Network.create()).addHosts(2);
  const server = await startServer({ host: serverHost });
  await server.http.put("/v1/catalog/register", {
    Node: "n1",
    Address: "10.0.0.1",
    Service: { Service: "db" },
  });
  const flags = ["--join", server.address, "--dns-port", "53", "--wait-for", "db"];
  expect(
    await runCli(["run", ...flags, "--", "getent", "ahosts", "db.service.consul"], { host }),
  ).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^10\.0\.0\.1 +STREAM db\.service\.consul$/m),
  });
});
