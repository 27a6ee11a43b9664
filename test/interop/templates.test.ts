import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { type Consul, eventually, startServer, tempDir, throughout } from "../support/index.js";
import { spawnRun } from "./run-command.js";
import { registration, runTemplate } from "./template-command.js";

let server: Consul;
beforeAll(async () => void (server = await startServer()));

const register = (...given: Parameters<typeof registration>) =>
  server.http.put("/v1/catalog/register", registration(...given));
const setKey = (key: string, value: string) => server.http.put(`/v1/kv/${key}`, value);
const portsOf = (service: string) => `{{ services["${service}"] | map: "port" | join: " " }}`;

describe.concurrent("--template", () => {
  test("is rendered before the command starts, and reloads it once for a burst and never for noise", async () => {
    await register("api", 1);
    const agent = runTemplate(server, portsOf("api"));
    await agent.hasSeen("start 1");
    await register("api", 2);
    await agent.hasSeen("start 1", "HUP 1 2");

    await register("api", 2, { output: "only the output" });
    await register("api", 2, { tags: ["not rendered"] });
    await register("api", 3, { status: "critical" });
    await throughout(1_000, () => agent.seen().length === 2);
    await Promise.all([7, 6, 5, 4].map((port) => register("api", port)));
    await agent.hasSeen("start 1", "HUP 1 2", "HUP 1 2 4 5 6 7");
  });

  test("waits for a missing key, follows names that come from keys, and keeps its file when the key goes", async () => {
    await Promise.all([register("blue", 1), register("green", 2), setKey("site/a", "{{ 1 | plus: 1 }}")]);
    const agent = runTemplate(
      server,
      `{% assign live = kv["live"] %}{{ services[live].first.port }}
       {%- for e in kv_prefix["site/"] %} {{ e.name }}={{ e.value }}{% endfor %}`,
      ["--reload-signal", "usr2"],
    );
    await agent.process.waitForOutput(/in\.liquid:1: the key \\?"live\\?" does not exist/);
    expect(existsSync(agent.file)).toBe(false);
    await setKey("live", "blue");
    await agent.hasSeen("start 1 a={{ 1 | plus: 1 }}");
    await setKey("live", "green");
    await eventually(() => expect(agent.seen().at(-1)).toBe("USR2 2 a={{ 1 | plus: 1 }}"));
    await setKey("site/a", "x");
    await eventually(() => expect(agent.seen().at(-1)).toBe("USR2 2 a=x"));

    await setKey("live", "none");
    await agent.process.waitForOutput(/an update failed.*in\.liquid:1: undefined variable/);
    expect(agent.text()).toBe("2 a=x");
    await register("none", 3);
    await eventually(() => expect(agent.seen().at(-1)).toBe("USR2 3 a=x"));
  });

  test("a mistake ends tsagent before the command starts, and --wait-timeout says what is missing", async () => {
    const misspelt = runTemplate(server, '\n{% for i in services["absent"] %}{{ i.adress }}{% endfor %}');
    const waiting = runTemplate(server, '{{ kv["absent"] }}', ["--wait-timeout", "3s"]);
    const failure = (pattern: RegExp) => ({ code: 1, stdout: "", stderr: expect.stringMatching(pattern) });
    expect(await misspelt.process.exited).toMatchObject(failure(/in\.liquid:2: there is no field "adress"/));
    expect(await waiting.process.exited).toMatchObject(failure(/not configured after 3s: .*"absent"/));
  });

  test("a command that would die of the signal gets it only once it has a handler", async () => {
    const script =
      'echo start; read -r _; trap "echo HUP" HUP; while read -r _ || [ -e /proc/$PPID ]; do :; done';
    const agent = runTemplate(server, portsOf("slow"), [], script);
    await agent.hasSeen("start");
    await register("slow", 1);
    await agent.process.waitForOutput("does not handle SIGHUP yet");
    agent.order("go on");
    await agent.hasSeen("start", "HUP");
  });

  test("--on-change runs for later changes, and the signal follows only its success", async () => {
    const allowed = join(tempDir(), "allowed");
    const flags = [
      "--on-change",
      `echo "$TSAGENT_CHANGED_FILES"; test -e ${allowed}`,
      "--reload-signal",
      "HUP",
    ];
    const agent = runTemplate(server, `ports:${portsOf("checked")}`, flags);
    await agent.hasSeen("start ports:");
    await register("checked", 1);
    await agent.process.waitForOutput(`failed with status 1: ${agent.file}`);
    expect(agent.seen()).toEqual(["start ports:"]);
    writeFileSync(allowed, "");
    await agent.hasSeen("start ports:", "HUP ports:1");
  });

  test("--reload-signal TERM is an orderly stop", async () => {
    const agent = runTemplate(server, portsOf("restart"), ["--reload-signal", "TERM"]);
    await agent.hasSeen("start ");
    await register("restart", 1);
    const stderr = expect.stringContaining("stopping: signal=SIGTERM");
    expect(await agent.process.exited).toMatchObject({ code: 143, stderr });
  });

  test("an outage keeps the file", async () => {
    const own = await startServer();
    await own.http.put("/v1/catalog/register", registration("api", 1));
    const agent = runTemplate(own, portsOf("api"));
    await agent.hasSeen("start 1");
    await own.kill();
    await agent.process.waitForOutput("an update has to wait");
    expect([agent.text(), agent.seen()]).toEqual(["1", ["start 1"]]);
  });
});

describe.concurrent("--watch", () => {
  test("the command does not start if the first --on-change fails", async () => {
    const agent = spawnRun(server.address, ["--watch", "db", "--on-change", "echo no jq; exit 4"]);
    expect(await agent.process.exited).toMatchObject({
      code: 1,
      stdout: "",
      stderr: expect.stringContaining("--on-change for db failed with status 4: no jq"),
    });
  });

  test("a later failure is tried again with no further change", async () => {
    const [broken, seen] = ["broken", "seen"].map((name) => join(tempDir(), name));
    const handler = `test ! -e ${broken} && cat > ${seen}`;
    const agent = spawnRun(server.address, ["--watch", "queue", "--on-change", handler]);
    await agent.process.waitForOutput("started\n");
    writeFileSync(broken, "");
    await register("queue", 1);
    await agent.process.waitForOutput("failed with status 1");
    rmSync(broken);
    await eventually(() => expect(readFileSync(seen, "utf8")).toContain("queue-1"));
  });
});

test("--service-tag and --service-meta reach the catalog", async () => {
  const labels = ["--service-tag", "v2", "--service-meta", "url=http://a/?b=c", "--service-meta", "zone:a"];
  spawnRun(server.address, ["--service", "labelled", ...labels]);
  await eventually(async () =>
    expect(await server.http.get("/v1/health/service/labelled")).toMatchObject([
      { Service: { Tags: ["v2"], Meta: { url: "http://a/?b=c", zone: "a" } } },
    ]),
  );
});
