import { expect, test, vi } from "vitest";
import { TsagentError } from "../../src/runtime/errors.js";
import { passingChecks, SERVER } from "../support/discovery.js";
import { eventually } from "../support/eventually.js";
import { serveLocally } from "./local.js";

/** For what one healthy server cannot be made to show. */
async function withServersThat(answer: (args) => unknown, http = {}) {
  const call = vi.fn(async (_method: string, args: object) => answer(args));
  const served = await serveLocally({ surroundings: { caller: { call: passingChecks(call) } }, http });
  served.agent.servers.rpc.setServers([SERVER]);
  return { call, ...served };
}

test("with no server, local calls work and the others fail in Consul's words", async () => {
  const { http } = await serveLocally();
  await http.put("/v1/agent/service/register", { Name: "web", Check: { TTL: "1h" } });
  await http.put("/v1/agent/check/pass/service:web");
  expect(await http.request("GET", "/v1/health/service/web")).toMatchObject({
    status: 500,
    text: "No known Consul servers",
  });
  expect(await http.get("/v1/tsagent/status")).toMatchObject({
    ready: false,
    checks: [{ id: "service:web", status: "passing", sync: { state: "pending" } }],
  });
});

test("metrics are in Prometheus's format on request, and for a scraper", async () => {
  const { http } = await serveLocally();
  await http.put("/v1/agent/service/register", { Name: "web", Check: { TTL: "1h" } });
  await http.put("/v1/agent/check/warn/service:web");
  const { text, headers } = await http.request("GET", "/v1/agent/metrics", {
    headers: { Accept: "text/plain;version=0.0.4;q=0.5" },
  });
  expect(headers["content-type"]).toContain("version=0.0.4");
  expect(text.split("\n")).toEqual(
    expect.arrayContaining([
      "tsagent_ready 0",
      'tsagent_checks{status="warning"} 1',
      'tsagent_checks{status="critical"} 0',
      'tsagent_members{status="alive"} 1',
      "# TYPE tsagent_check_heartbeats_total counter",
      "tsagent_check_heartbeats_total 1",
    ]),
  );
  expect(text).not.toMatch(/nan/i);
});

test.each([
  ["?max_stale=1s", {}, "leader", 2],
  ["?max_stale=9s", {}, "stale", 1],
  ["", { discoveryMaxStaleMs: 9_000 }, "stale", 1],
  ["?leader", { discoveryMaxStaleMs: 9_000 }, "leader", 1],
])("a follower 5 s behind, asked with %j and %j, gives a %s answer", async (query, options, mode, calls) => {
  const lagging = ({ AllowStale }) => ({
    Index: 0,
    KnownLeader: true,
    LastContact: AllowStale ? 5e9 : 0,
    Nodes: null,
  });
  const { http, call } = await withServersThat(lagging, options);
  expect((await http.request("GET", `/v1/catalog/nodes${query}`)).headers).toMatchObject({
    "x-consul-index": "1",
    "x-consul-effective-consistency": mode,
    "x-consul-lastcontact": mode === "stale" ? "5000" : "0",
  });
  expect(call).toHaveBeenCalledTimes(calls);
});

test("a kept answer stands in for a failed call only if the caller allows it, and never for a refusal", async () => {
  let failure: TsagentError | undefined = undefined;
  const { http } = await withServersThat(() => (failure ? Promise.reject(failure) : ["dc1"]));
  const outcome = async (control: string) => {
    const { status, headers } = await http.request("GET", "/v1/catalog/datacenters?cached", {
      headers: { "Cache-Control": control },
    });
    return headers["x-cache"] ?? status;
  };
  expect(await outcome("")).toBe("MISS");
  failure = new TsagentError("NO_LEADER", "No cluster leader");
  expect([
    await outcome("max-age=600"),
    await outcome("must-revalidate"),
    await outcome("max-age=0, stale-if-error=600"),
  ]).toEqual(["HIT", 500, "HIT"]);
  failure = new TsagentError("TOKEN_NOT_FOUND", "ACL not found");
  expect([await outcome("max-age=0, stale-if-error=600"), await outcome("")]).toEqual([403, 403]);
});

test("a cached blocking query wakes when the index falls, and keeps one above 2^53 exact", async () => {
  const replies: ((Index: number | bigint) => void)[] = [];
  const { http } = await withServersThat(
    () =>
      new Promise((resolve) =>
        replies.push((Index) => resolve({ Index, KnownLeader: true, LastContact: 0 })),
      ),
  );
  const indexOf = async (query: string) =>
    (await http.request("GET", `/v1/catalog/services?cached${query}`)).headers["x-consul-index"];
  const first = indexOf("");
  (await eventually(() => replies[0] ?? false))(2n ** 53n + 1n);
  expect(await first).toBe("9007199254740993");
  const blocked = indexOf("&index=9007199254740993");
  await indexOf("&index=9007199254740993&wait=50ms");
  (await eventually(() => replies[1] ?? false))(5);
  (await eventually(() => replies[2] ?? false))(5);
  expect(await blocked).toBe("5");
});
