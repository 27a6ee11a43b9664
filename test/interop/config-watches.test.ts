import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { expect, test } from "vitest";
import { fileOf } from "../config/samples.js";
import {
  defer,
  eventually,
  newIp,
  startGoClient,
  startServer,
  startTsagent,
  tempDir,
} from "../support/index.js";
import { register, stopsCleanly } from "../support/scenario.js";

const WATCHES = {
  key: { type: "key", key: "app/motd" },
  absent: { type: "key", key: "absent" },
  keyprefix: { type: "keyprefix", prefix: "app/" },
  services: { type: "services" },
  nodes: { type: "nodes" },
  service: { type: "service", service: "db", tag: ["a", "b"], passingonly: true },
  checks: { type: "checks", service: "db" },
  state: { type: "checks", state: "warning" },
  event: { type: "event", name: "deploy" },
};

/** Every watch, with a handler that appends its index and its input to a file. */
function recorder() {
  const folder = tempDir();
  const watches = Object.entries(WATCHES).map(([name, watch]) => ({
    ...watch,
    args: ["sh", "-c", 'printf "[%s,%s]\\n" "\\"$CONSUL_INDEX\\"" "$(cat)" >> "$0"', join(folder, name)],
  }));
  const calls = (name) =>
    readFileSync(join(folder, name), "utf8")
      .trimEnd()
      .split("\n")
      .map((line) => JSON.parse(line));
  return { watches, calls, last: (name) => calls(name).at(-1)[1] };
}

test("each type of watch gives its handler what Consul's client gives", async () => {
  const server = await startServer();
  const posts = [];
  const hook = createServer(async (request, reply) => {
    posts.push({
      method: request.method,
      headers: request.headers,
      body: (await request.toArray()).join(""),
    });
    reply.end();
  });
  const hookIp = newIp();
  await new Promise((resolve) => hook.listen(8080, hookIp, resolve));
  defer(() => hook.close());

  const [ours, theirs] = [recorder(), recorder()];
  const http_handler_config = {
    path: `http://${hookIp}:8080/`,
    method: "PUT",
    header: { "X-Team": ["blue"] },
  };
  const extra = [
    { ...WATCHES.key, handler_type: "http", http_handler_config },
    { ...WATCHES.absent, handler: "echo broken; exit 3" },
    { ...WATCHES.absent, args: ["sleep", "120"] },
  ];
  const [agent] = await Promise.all([
    startTsagent({
      join: [server.address],
      args: ["--config-file", fileOf("a.json", { watches: [...ours.watches, ...extra] })],
    }),
    startGoClient({ join: [server.address], config: { watches: theirs.watches } }),
  ]);
  await eventually(() =>
    expect([ours.last("key"), ours.last("event"), theirs.last("event")]).toEqual([null, [], []]),
  );

  await server.http.put("/v1/kv/app/motd?flags=16210313421097356768", "$(not a command)");
  const instances = {
    up: [["a", "b"], "passing"],
    warned: [["a", "b"], "warning"],
    other: [["a"], "passing"],
  };
  for (const [ID, [Tags, Status]] of Object.entries(instances))
    await register(server, { ID, Name: "db", Tags, Check: { TTL: "1h", Status } });
  for (const payload of ["first", "second"]) {
    await server.http.put("/v1/event/fire/deploy", payload);
    for (const side of [ours, theirs])
      await eventually(() => expect(side.last("event")).toMatchObject([{ Payload: btoa(payload) }]));
  }

  await eventually(() => {
    expect(ours.last("service")).toMatchObject([{ Service: { ID: "up" } }]);
    expect(ours.last("key").Value).toBe(btoa("$(not a command)"));
    // Consul hands over its API client's structs, which spell out an empty Session.
    expect({ Session: "", ...ours.last("key") }).toEqual(theirs.last("key"));
    expect(ours.last("keyprefix")).toEqual([ours.last("key")]);
    expect(ours.last("event")).toEqual(theirs.last("event"));
    expect(ours.last("services")).toEqual({
      ...theirs.last("services"),
      db: theirs.last("services").db.sort(),
    });
    expect(ours.last("nodes")).toMatchObject(theirs.last("nodes"));
    const checksOf = (checks) =>
      checks.map(({ Node, CheckID, Status, ServiceTags }) => [Node, CheckID, Status, ServiceTags]);
    for (const name of ["checks", "state"])
      expect(checksOf(ours.last(name)), name).toEqual(checksOf(theirs.last(name)));
    expect(checksOf(ours.last("service")[0].Checks)).toEqual(checksOf(theirs.last("service")[0].Checks));
    expect(ours.last("checks")).toHaveLength(3);
    for (const name of ["key", "event"])
      expect(ours.calls(name).at(-1)[0]).toBe(theirs.calls(name).at(-1)[0]);
    expect(posts.at(-1)).toMatchObject({
      method: "PUT",
      headers: {
        "x-team": "blue",
        "x-consul-index": ours.calls("key").at(-1)[0],
        "content-type": "application/json",
      },
      body: expect.stringContaining('"Flags":16210313421097356768'),
    });
  });

  // The index of a missing key moves with every write, and neither that nor a reload is a change.
  await agent.http.put("/v1/agent/reload");
  await agent.process.waitForOutput(/handler failed: watch=key:absent reason="exit status 3" output="broken/);
  await stopsCleanly(agent.process);
  expect(ours.calls("absent")).toEqual([[expect.any(String), null]]);
});
