import { expect, test } from "vitest";
import { serveLocally } from "./local.js";

test.each([
  ["a definition", { Tags: ["x".repeat(200_000)] }],
  ["a service with its checks", { Tags: ["x".repeat(100_000)], Checks: Array(180).fill({ TTL: "10m" }) }],
])("%s that can never be sent gets 413, on which no client retries", async (_, fields) => {
  const { http } = await serveLocally();
  const reply = await http.request("PUT", "/v1/agent/service/register", { body: { Name: "big", ...fields } });
  expect(reply).toMatchObject({ status: 413, text: expect.stringContaining("is larger than") });
  expect(await http.get("/v1/agent/services")).toEqual({});
});

test("a service that is kept out of the catalog is not healthy to a load balancer, or to an alias", async () => {
  const side = { name: "side", checks: [{ probe: { kind: "alias" as const, service: "web" } }] };
  const { agent, http } = await serveLocally({ agent: { services: [{ name: "web" }, side] } });
  const healthOf = async (id) => (await http.request("GET", `/v1/agent/health/service/id/${id}`)).status;
  await expect.poll(() => healthOf("side")).toBe(200);
  agent.local.withhold(({ entry }) => entry.ID === "web");
  expect(await healthOf("web")).toBe(503);
  await expect.poll(() => healthOf("side")).toBe(503);
});
