import { expect, test } from "vitest";
import { head, sendRaw, serveLocally } from "./local.js";

/** An agent whose servers accept every call, and a way to send it a path exactly as written. */
async function start() {
  const keys: string[] = [];
  const caller = {
    async call(method: string, args) {
      if (method.startsWith("KVS.")) keys.push(args.DirEnt?.Key ?? args.Key);
      return method === "KVS.Apply" ? true : {};
    },
  };
  const { http, agent } = await serveLocally({ surroundings: { caller } });
  const send = async (request: string, ...headers: string[]) => {
    const reply = await (await sendRaw(http, head(request, "Connection: close", ...headers))).received;
    return { status: Number(reply.slice(9, 12)), location: /^Location: (.*)\r/im.exec(reply)?.[1], reply };
  };
  return { http, agent, keys, send };
}

test.each(["../agent/maintenance", "links/https://a.test/x", "/a", "a/./b/", "a%2Fb", "100%", "a?b#c"])(
  "the escaped key %s is used exactly",
  async (key) => {
    const { keys, send, agent } = await start();
    for (const method of ["PUT", "GET", "DELETE"])
      await send(`${method} /v1/kv/${encodeURIComponent(key)}?enable=true`);
    expect(keys).toEqual([key, key, key]);
    expect(agent.local.checks.size).toBe(0);
  },
);

test.each([
  ["PUT /v1/kv/../agent/maintenance?enable=true", 400, undefined],
  ["PUT /v1/kv/links/https://a.test/x", 400, undefined],
  ["DELETE /v1/kv//?recurse", 400, undefined],
  ["GET /v1/kv/../agent/self", 400, undefined],
  ["PUT //v1/kv/%2E%2E/agent/leave", 400, undefined],
  ["GET /v1/kv//a%2F%2Fb?raw", 301, "/v1/kv/a%2F%2Fb?raw"],
  ["PUT //v1/kv/a//b", 301, "/v1/kv/a//b"],
  ["GET /v1/agent/./self", 301, "/v1/agent/self"],
  ["GET /v1/agent/service/deregister%2Fweb", 404, undefined],
])("%s is a %i, and reaches no key", async (request, status, location) => {
  const { keys, send } = await start();
  expect(await send(request)).toMatchObject({ status, location });
  expect(keys).toEqual([]);
});

test.each(["../../leave", "http://a/b", "a/.", "two\nlines", "register", "é %2F"])(
  "what is registered as %j can be updated and removed",
  async (ID) => {
    const { http, agent, send } = await start();
    for (const written of [encodeURIComponent(ID), encodeURI(ID)]) {
      await http.put("/v1/agent/service/register", { Name: "web", ID });
      await http.put("/v1/agent/check/register", { Name: "beat", ID, TTL: "1h" });
      await send(`PUT /v1/agent/check/pass/${written}`);
      expect(agent.local.checks.get(ID).entry.Status).toBe("passing");
      await send(`PUT /v1/agent/check/deregister/${written}`);
      await send(`PUT /v1/agent/service/deregister/${written}`);
      expect([agent.local.services.size, agent.local.checks.size]).toEqual([0, 0]);
    }
  },
);

test.each(["X-Consul-Namespace", "X-Consul-Partition"])(
  "%s is refused unless it is the default",
  async (name) => {
    const { keys, send } = await start();
    expect(await send("PUT /v1/kv/a", `${name}: team`)).toMatchObject({
      status: 400,
      reply: expect.stringContaining(`Invalid header: "${name}"`),
    });
    expect(keys).toEqual([]);
    expect((await send("PUT /v1/kv/a", `${name}: default`)).status).toBe(200);
  },
);
