// The repository's images, in real containers against real Consul.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, test } from "vitest";
import { ROOT } from "../../../scripts/lib/paths.js";
import { CONSUL_BIN, eventually, Network, spawnProcess, tempDir, throughout } from "../../support/index.js";
import { buildImages } from "./images.js";
import { type Container, Podman } from "./podman.js";
import { createPool, listing, page, python, startTraffic } from "./pool.js";

const BUILD_TIMEOUT_MS = 15 * 60_000;
/** The smallest limit that docs/containers.md says will do. List others here to search for it. */
const MEMORY_LIMITS = (process.env.MEMORY_LIMITS ?? "32m").split(",");

let podman: Podman;
beforeAll(async () => {
  podman = await Podman.start();
  await buildImages(podman);
}, BUILD_TIMEOUT_MS);

test("the example goes through a rolling deploy, a kill and a spell with no instances", async () => {
  const compose = readFileSync(join(ROOT, "examples/compose.yaml"), "utf8");
  const setting = (key: string) => new RegExp(`^ +${key}: (.*)$`, "m").exec(compose)![1];
  const network = await Network.create();
  const names = [...compose.matchAll(/^ {2}(consul-\d):/gm)].map(([, name]) => name);
  const serverHosts = await network.addHosts(names.length);
  network.setNames(Object.fromEntries(names.map((name, at) => [name, [serverHosts[at].ip]])));
  for (const [at, host] of serverHosts.entries()) {
    // What Consul's image and the container's host name supply.
    const own = [`-data-dir=${tempDir()}`, `-node=${names[at]}`];
    spawnProcess(CONSUL_BIN, [...setting("command").split(" "), ...own], { host });
  }
  const start = async (image: string, name: string, ...flags: string[]) =>
    podman.run(image, name, await network.addHost(), {
      flags: [`--env=TSAGENT_JOIN=${setting("TSAGENT_JOIN")}`, ...flags],
    });
  const startHello = (name: string) => start("hello", name, "--read-only");

  const [proxy, old1] = await Promise.all([start("proxy", "proxy"), startHello("old-1")]);
  const front = () => page(network, proxy.ip, 80);
  /** nginx has exactly these upstreams, and they all answer through it. */
  const balancesOver = (...instances: Container[]) =>
    proxy.process.whileRunning(async () => {
      const file = await proxy.podman("exec", "cat", "/etc/nginx/conf.d/upstreams.conf");
      expect(file.match(/[\d.]+(?=:8080)/g)?.sort() ?? []).toEqual(instances.map(({ ip }) => ip).sort());
      const answers = new Set<string>();
      for (let count = 0; count < 12; count++) answers.add(await front().catch((error) => error.message));
      const greetings = instances.map(({ name }) => `Hello from ${name}\n`);
      expect(answers).toEqual(new Set(instances.length > 0 ? greetings : ["status 502"]));
    }, 120_000);
  // nginx may start before any instance is listed, and log errors. One more reload has retired those workers.
  await balancesOver(old1);
  const old2 = await startHello("old-2");
  await balancesOver(old1, old2);
  const beforeDeploy = proxy.process.output.length;

  const stopTraffic = startTraffic(front);
  const new1 = await startHello("new-1");
  await balancesOver(old1, old2, new1);
  await old1.podman("stop");
  const new2 = await startHello("new-2");
  await balancesOver(old2, new1, new2);
  await old2.podman("stop");
  await balancesOver(new1, new2);
  for (const old of [old1, old2]) expect((await old.process.exited).code).toBe(0);
  expect(proxy.process.output.slice(beforeDeploy)).not.toContain("[error]");

  await new1.podman("kill");
  await balancesOver(new2);
  expect(await stopTraffic()).toEqual([]);

  await new2.podman("stop");
  await balancesOver();
  await balancesOver(await startHello("back"));
  expect(proxy.process.output).not.toContain("[emerg]");
});

describe.concurrent("a container", () => {
  test("with no Node is listed, as a user other than root on a read-only file system", async () => {
    const { network, server, start, isPassing } = await createPool(podman);
    const flags = [
      "--read-only",
      "--read-only-tmpfs=false",
      "--cap-drop=all",
      "--security-opt=no-new-privileges",
    ];
    const hello = await start("hello", "confined", { flags });
    await isPassing(hello, "hello");
    expect(
      await hello.podman("exec", "sh", "-c", "id -un; command -v node; touch /tmp/x 2>&1; true"),
    ).toMatch(/^nobody\n.*Read-only file system\n$/);
    const [{ Node, Service }] = await server.http.get("/v1/health/service/hello");
    expect(await page(network, Node.Address, Service.Port)).toBe("Hello from confined\n");
    expect(await hello.podman("exec", "tsagent", "members")).toContain(server.name);
    await hello.podman("stop");
    expect(await hello.process.exited).toMatchObject({ code: 0, stdout: "listening on port 8080\n" });
    await eventually(async () => expect(await server.memberStatus("confined")).toBe("left"));
  });

  test("of nginx stops on SIGQUIT under traffic, in time and with no request failed", async () => {
    const { network, server, start, isPassing } = await createPool(podman);
    // Slower than the drain, so that requests are under way when nginx gets the signal.
    const slow = python(
      "import sys, time; sys.path.append('/app'); import socketserver as s",
      "handle = s.BaseServer.finish_request",
      "s.BaseServer.finish_request = lambda *request: (time.sleep(2), handle(*request))",
      "import server",
    );
    await isPassing(await start("hello", "slow", { entrypoint: listing("hello:8080", ...slow) }), "hello");
    const proxy = await start("proxy", "quitting");
    await isPassing(proxy, "proxy");

    let sent = 0;
    const stopTraffic = startTraffic(async () => {
      if ((await server.passing("proxy")).length === 0) return;
      sent++;
      await page(network, proxy.ip, 80);
    });
    await eventually(() => sent > 4);
    await proxy.podman("stop");
    expect(await stopTraffic()).toEqual([]);
    // After its 10 s, podman would have killed it, for a status of 137.
    expect(await proxy.process.exited).toMatchObject({ code: 0, stderr: expect.stringContaining("SIGQUIT") });
  });

  test.each([
    { cause: "podman kill", signal: "KILL", victim: "command", hasLeft: false },
    { cause: "the memory limit", signal: "USR2", victim: "agent", hasLeft: false },
    { cause: "the memory limit", signal: "USR2", victim: "command", hasLeft: true },
  ])("whose $victim dies by $cause is out of discovery at once", async ({ signal, victim, hasLeft }) => {
    // With these timers, a member that merely fell silent would stay listed for longer than the test waits.
    const { server, start, isPassing } = await createPool(podman, { gossip_lan: { suspicion_mult: 300 } });
    const flags = ["--env=TSAGENT_HCL=gossip_lan { suspicion_mult = 300 }"];
    const greedy = python(
      "import os, signal",
      "command, agent = os.getpid(), open(f'/proc/{os.getppid()}/stat').read().split()[3]",
      `with open(f'/proc/{${victim}}/oom_score_adj', 'w') as file: file.write('1000')`,
      "signal.signal(signal.SIGUSR2, lambda *_: b'x' * 2**29)",
      "print('ready', flush=True); signal.pause()",
    );
    await isPassing(await start("hello", `beside-${signal}-${victim}`, { flags, ports: [] }), "hello");
    const doomed = await start("hello", `${signal}-${victim}`, {
      flags: [...flags, "--memory=128m", "--memory-swap=128m"],
      ports: [],
      entrypoint: listing("greedy", ...greedy),
    });
    await doomed.process.waitForOutput("ready\n");
    await isPassing(doomed, "greedy");
    const read =
      "import urllib.request as u; print(u.urlopen('http://127.0.0.1:8500/v1/agent/self').read().decode())";
    await eventually(
      async () => JSON.parse(await doomed.podman("exec", ...python(read))).Stats.serf_lan.lifelines > 0,
    );

    await doomed.podman("kill", `--signal=${signal}`);
    await eventually(async () => expect(await server.passing("greedy")).toEqual([]));
    const { code, stderr } = await doomed.process.exited;
    expect([code, stderr.includes("the command has ended")]).toEqual([137, hasLeft]);
  });

  test("that is paused for 20 s is out of discovery meanwhile, and comes back by itself", async () => {
    const { server, start, isPassing } = await createPool(podman);
    const paused = await start("hello", "paused");
    await isPassing(paused, "hello");
    await paused.podman("pause");
    await Promise.all([
      sleep(20_000),
      eventually(async () => expect(await server.passing("hello")).toEqual([])),
    ]);
    await paused.podman("unpause");
    await isPassing(paused, "hello");
    await throughout(3_000, async () => expect(await server.passing("hello")).toEqual(["paused"]));
  });

  test("behind mapped ports is a member at its host's address", async () => {
    const { network, server, isPassing } = await createPool(podman);
    const host = await network.addHost();
    const mapped = podman.run("hello", "mapped", host, {
      ports: ["18301:8301/tcp", "18301:8301/udp", "18080:8080"],
      flags: ["--env=TSAGENT_JOIN=consul.internal", `--env=TSAGENT_ADVERTISE=${host.ip}:18301`],
      entrypoint: listing("hello:18080", "python3", "/app/server.py"),
    });
    await isPassing(mapped, "hello");
    expect(await server.member("mapped")).toMatchObject({ Addr: host.ip, Port: 18301 });
    const [{ Node, Service }] = await server.http.get("/v1/health/service/hello");
    expect(await page(network, Node.Address, Service.Port)).toBe("Hello from mapped\n");
    // Longer than it takes the server to fail a member that it cannot probe.
    await throughout(12_000, async () => expect(await server.passing("hello")).toEqual(["mapped"]));
    expect(server.log, mapped.process.output).not.toMatch(/suspect mapped|mapped.*UDP/i);
    await mapped.podman("stop");
    await eventually(async () => expect(await server.memberStatus("mapped")).toBe("left"));
  });

  test("is left with no zombies, though nobody asked for an init", async () => {
    const { start } = await createPool(podman);
    const orphaning = "for n in 1 2 3; do (sleep 0.1 & echo orphan $!); done; echo done; exec sleep 300";
    const container = await start("hello", "orphaning", {
      entrypoint: listing("app", "sh", "-c", orphaning),
    });
    await container.process.waitForOutput("done\n");
    const orphans = container.process.stdout.match(/\d+/g);
    expect(orphans).toHaveLength(3);
    // A zombie keeps its folder.
    const areGone = orphans.map((pid) => `[ ! -e /proc/${pid} ]`).join(" && ");
    await eventually(() => container.podman("exec", "sh", "-c", areGone));
    expect(container.process.stderr).not.toContain("cannot reap");
  });

  test("with no shell and no C library gives its command the same as any other", async () => {
    const { server, start, isPassing } = await createPool(podman);
    const program = join(tempDir(), "report");
    execFileSync("cc", ["-static", "-o", program, join(ROOT, "test/fixtures/report.c")]);
    const variables = {
      NODE_OPTIONS: "--require /missing.js",
      LD_PRELOAD: "/musl.so",
      LD_LIBRARY_PATH: "/app",
    };
    const settings = Object.entries(variables).map((entry) => entry.join("="));
    const container = await start("tsagent", "bare", {
      flags: [
        `--volume=${program}:/report`,
        "--stop-signal=SIGRTMIN+3",
        ...settings.map((each) => `--env=${each}`),
      ],
      entrypoint: listing("bare", "/report", ...Object.keys(variables), "TSAGENT_LAUNCHER_LIBRARIES"),
    });
    await isPassing(container, "bare");
    await container.podman("stop");
    const { code, stdout, stderr } = await container.process.exited;
    expect([code, stdout]).toEqual([128 + 37, `${settings.join("\n")}\nopen files 1024\n`]);
    expect(stderr).toMatch(/draining.*SIGRTMIN\+3/);
    expect(stderr).not.toContain("musl.so");
    await eventually(async () => expect(await server.memberStatus("bare")).toBe("left"));
  });
});

test.each(MEMORY_LIMITS)("an agent does its job under a memory limit of %s", async (limit) => {
  const { server, start, isPassing } = await createPool(podman);
  // Pages that are already cached count against whoever read them first, so this container gets a file of its own.
  const file = join(tempDir(), "tsagent");
  await podman.command([
    "cp",
    `${(await podman.command(["create", "tsagent"])).trim()}:/usr/local/bin/tsagent`,
    file,
  ]);
  execFileSync("dd", [`of=${file}`, "oflag=nocache", "conv=notrunc,fdatasync", "count=0", "status=none"]);
  const check = ["--check-http", "http://127.0.0.1:8500/v1/health/service/consul"];
  const container = await start("hello", `limited-${limit}`, {
    flags: [`--memory=${limit}`, `--memory-swap=${limit}`, `--volume=${file}:/usr/local/bin/tsagent:ro`],
    entrypoint: ["tsagent", "run", "--service", "small", ...check, "--", "sleep", "600"],
  });
  await isPassing(container, "small");
  await throughout(20_000, async () => expect(await server.passing("small")).toEqual([container.name]));
  expect(server.log).not.toMatch(/suspect/i);
  await container.podman("stop");
  expect((await container.process.exited).code).toBe(143);
  await eventually(async () => expect(await server.memberStatus(container.name)).toBe("left"));
});
