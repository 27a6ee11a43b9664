import { connect } from "node:net";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { run } from "../../../scripts/lib/child.js";
import { STREAM_TIMEOUT_MS } from "../../../src/gossip/limits.js";
import { encodeLifelineStream } from "../../../src/gossip/wire/lifeline-messages.js";
import { runApp } from "../../library/run-app.js";
import {
  type Consul,
  eventually,
  type Host,
  Network,
  newIp,
  spawnProcess,
  startGoClient,
  startServer,
  throughout,
  type Tsagent,
} from "../../support/index.js";
import {
  hasLeft,
  isServing,
  linesOf,
  serviceOf,
  startServing,
  stopsCleanly,
} from "../../support/scenario.js";

const KEY = Buffer.alloc(32, 9).toString("base64");
const MAPPED_PORT = "8311";
const OTHER_ID = "5d1f0c52-7a0e-4b8e-9d55-0c3a6f1e2b47";
/** A suspicion lasts for minutes, so whoever fails in these tests fails by a lifeline's verdict. */
const PATIENT = { gossip_lan: { suspicion_mult: 300 } };
const env = { TSAGENT_HCL: "gossip_lan { suspicion_mult = 300 }" };
const VERDICT = "ended without a leave";

const figuresOf = async ({ http }: Tsagent) => (await http.get("/v1/agent/self")).Stats.serf_lan;
const holds = (holder: Tsagent, count: number) =>
  eventually(async () => expect((await figuresOf(holder)).lifelines_held).toBe(String(count)));
const lostLines = async ({ http }: Tsagent) =>
  Number(/gossip_lifelines_lost\S* (\d+)/.exec(await metricsText(http))?.[1] ?? 0);
const metricsText = async (http: Tsagent["http"]) =>
  (await http.request("GET", "/v1/agent/metrics?format=prometheus")).text;
const hasFailed = (server: Consul, name: string) =>
  eventually(async () => expect(await server.checks(name)).toMatchObject({ serfHealth: "critical" }));
const neverFailed = (server: Consul) => expect(linesOf(server.log, /EventMemberFailed/)).toEqual([]);

async function startThree({ encrypt = "" } = {}) {
  // Gossip's usual four sends can all miss a member, whose own suspicion would then take those minutes.
  const config = { gossip_lan: { ...PATIENT.gossip_lan, retransmit_mult: 40 }, encrypt };
  const server = await startServer({ config });
  const options = { env, args: encrypt ? ["--encrypt", encrypt] : [] };
  const agents = await Promise.all([1, 2, 3].map(() => startServing(server, options)));
  for (const agent of agents) await holds(agent, 2);
  return { server, config, member: agents[0], holders: agents.slice(1) };
}

describe.concurrent("H1 a crash", () => {
  test.each(["", KEY])("is declared to the servers, and Go members follow (key: %j)", async (encrypt) => {
    const { server, config, member, holders } = await startThree({ encrypt });
    const client = await startGoClient({ join: [server.address], config });

    await member.process.kill();

    await hasFailed(server, member.name);
    expect(await server.passing(serviceOf(member))).toEqual([]);
    expect((await server.node(member.name)).Services).toHaveProperty(serviceOf(member));
    await eventually(async () => expect(await client.memberStatus(member.name)).toBe("failed"));
    for (const holder of holders) await holds(holder, 1);
    for (const { log } of [server, client])
      expect(linesOf(log, /\[(ERR|WARN).*(memberlist|serf):/)).toEqual([]);
  });

  test("is followed by a restart on the same address, which passes again and stays", async () => {
    const { server, member, holders } = await startThree();
    await member.process.kill();
    const again = await startServing(server, { env, name: member.name, ip: member.ip });
    await throughout(3_000, async () => expect(await server.passing(serviceOf(again))).toEqual([again.name]));

    for (const holder of holders) await holds(holder, 2);
    await again.process.kill();
    await hasFailed(server, again.name);
  });

  test.each([[[]], [["--node-id", OTHER_ID]]])(
    "is followed by a restart on a new address, which does not wait out the 30 s (%j)",
    async (args) => {
      const { server, config, member } = await startThree();
      const client = await startGoClient({ join: [server.address], config });
      await member.process.kill();
      await hasFailed(server, member.name);
      await eventually(async () => expect(await client.memberStatus(member.name)).toBe("failed"));

      const again = await startServing(server, { env, args, name: member.name });

      expect(again.process.output).not.toContain("30 s");
      await eventually(async () =>
        expect(await client.member(again.name)).toMatchObject({ Addr: again.ip, Status: 1 }),
      );
      await throughout(2_000, () => isServing(server, again, 0));
    },
  );

  test("is not watched for in agents that have lifelines turned off", async () => {
    const { server, member, holders } = await startThree();
    const command = await startServing(server, {
      env: { TSAGENT_HCL: "tsagent { disable_lifelines = true }" },
    });
    const options = { node: "app", bind: newIp(), join: server.address, disableLifelines: true };
    await runApp(options, `await (await startAgent(options)).joined(); console.log("joined");`).waitForOutput(
      "joined",
    );

    expect((await server.member(member.name)).Tags).toHaveProperty("ts_line");
    for (const name of [command.name, "app"])
      expect((await server.member(name)).Tags).not.toHaveProperty("ts_line");
    await throughout(2_000, async () => {
      for (const holder of holders) expect((await figuresOf(holder)).lifelines_held).toBe("2");
    });
  });

  test.each(["", KEY])(
    "is still declared after 200 requests that the member never made (key: %j)",
    async (encrypt) => {
      const { server, member, holders } = await startThree({ encrypt });
      const [holder, other] = holders;
      const closings = Array.from({ length: 200 }, (_, Token) => {
        const socket = connect({ host: holder.ip, port: 8301 }, () => {
          const request = { Node: member.name, Holder: holder.name, Token, Port: socket.localPort };
          socket.write(encodeLifelineStream("hold", request));
        });
        socket.on("error", () => {}).resume();
        return new Promise((resolve) => socket.on("close", resolve));
      });
      await Promise.all(closings);

      // The real ones are neither displaced nor timed out like other inbound connections.
      await throughout(STREAM_TIMEOUT_MS + 1_000, async () => {
        expect((await figuresOf(holder)).lifelines_held).toBe("2");
      });
      expect(await lostLines(holder)).toBe(0);
      neverFailed(server);

      await stopsCleanly(other.process);
      await member.process.kill();
      await hasFailed(server, member.name);
    },
  );

  test("is not what a clean leave looks like", async () => {
    const { server, member, holders } = await startThree();
    await stopsCleanly(member.process);
    await hasLeft(server, member.name);
    for (const holder of holders) await holds(holder, 1);
    for (const holder of holders) expect(await lostLines(holder)).toBe(0);
    neverFailed(server);
  });

  test.each([
    { inline: false, end: "SIGKILL" },
    { inline: false, end: "an exception" },
    { inline: true, end: "SIGKILL" },
  ])("of an application is declared (inline: $inline, by $end)", async ({ inline, end }) => {
    const server = await startServer({ config: PATIENT });
    const holder = await startServing(server, { env });
    const app = runApp(
      { node: "app", bind: newIp(), join: server.address, inline },
      `process.on("SIGUSR2", () => { throw new Error("a bug"); });
      await startAgent(options);`,
    );
    await holds(holder, 1);
    app.process.kill(end === "SIGKILL" ? end : "SIGUSR2");
    await hasFailed(server, "app");
  });

  test("of the library's worker alone is not, even while the application is too busy to restart it", async () => {
    const server = await startServer({ config: PATIENT });
    const holder = await startServing(server, { env });
    const app = runApp(
      { node: "app", bind: newIp(), join: server.address },
      `let worker;
      process.on("worker", (started) => (worker = started));
      const agent = await startAgent(options);
      process.on("SIGUSR2", async () => {
        const ended = worker.terminate();
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1500);
        await ended;
        await agent.joined();
        console.log("restarted");
      });
      console.log("ready");`,
    );
    await app.waitForOutput("ready");
    await holds(holder, 1);

    app.process.kill("SIGUSR2");
    await app.waitForOutput("restarted");
    await holds(holder, 1);
    expect(await lostLines(holder)).toBe(0);
    neverFailed(server);

    await app.kill();
    await hasFailed(server, "app");
  });

  test("is left to Consul's timers if the network has gone before the holder dials", async () => {
    const [serverHost, holderHost, host] = await (await Network.create()).addHosts(3);
    const server = await startServer({ host: serverHost });
    const [member, holder] = await Promise.all(
      [host, holderHost].map((host) => startServing(server, { host })),
    );
    await holds(holder, 1);

    holder.process.process.kill("SIGSTOP");
    await member.process.kill();
    await host.configure("link delete eth0");
    holder.process.process.kill("SIGCONT");

    await hasFailed(server, member.name);
    expect(await lostLines(holder)).toBe(1);
    expect(holder.process.output).not.toContain(VERDICT);
  });
});

async function startMapper(host: Host, mode = "") {
  const script = join(import.meta.dirname, "../port-mapper.cjs");
  const mapper = spawnProcess(process.execPath, [script, host.ip, MAPPED_PORT, mode], { host });
  await mapper.waitForOutput("listening");
  return mapper;
}

/** A member whose lifeline runs through a box in front of its holder, which can end it in either way. */
async function startBehindBox({ mode = "transparent", memberIsMapped = false } = {}) {
  const [serverHost, holderHost, host] = await (await Network.create()).addHosts(3);
  const [server, box, memberMapper] = await Promise.all([
    startServer({ host: serverHost, config: PATIENT }),
    startMapper(holderHost, mode),
    memberIsMapped ? startMapper(host) : undefined,
  ]);
  const mapped = ({ ip }: Host) => ["--serf-lan-port", MAPPED_PORT, "--advertise", `${ip}:8301`];
  const [member, holder] = await Promise.all([
    startServing(server, { host, env, args: memberIsMapped ? mapped(host) : [] }),
    startServing(server, { host: holderHost, env, args: mapped(holderHost) }),
  ]);
  await holds(holder, 1);
  return {
    ...{ server, member, holder, host, holderHost, memberMapper },
    cut: (how: "reset" | "close") => box.process.kill(how === "reset" ? "SIGHUP" : "SIGUSR2"),
    /** The holder has noticed and has had time for a verdict. After `mend`, it holds the lifeline again. */
    async survives(mend: () => unknown = () => {}) {
      await eventually(async () => expect(await lostLines(holder)).toBeGreaterThan(0));
      await throughout(2_000, () => neverFailed(server));
      await mend();
      // If the fault kept the cut from the member, its next keepalive shows it.
      await holds(holder, 1);
      await isServing(server, member);
      neverFailed(server);
      expect(holder.process.output).not.toContain(VERDICT);
    },
  };
}

const REJECT = "meta l4proto tcp reject with tcp reset";

describe.concurrent("H2 no false death", () => {
  test("and yet a true one, through the same middlebox", async () => {
    const { server, member } = await startBehindBox();
    await member.process.kill();
    await hasFailed(server, member.name);
  });

  test.each(["reset", "close"] as const)("from a %s by a middlebox", async (how) => {
    const { cut, survives } = await startBehindBox();
    cut(how);
    await survives();
  });

  test("from a reset by a firewall that goes on to reject everything", async () => {
    const { host, cut, survives } = await startBehindBox();
    await host.filter({ incoming: [REJECT, "drop"] });
    cut("reset");
    await survives(() => host.heal());
  });

  test("from a forged close and a firewall that rejects the holder", async () => {
    const { host, holderHost, cut, survives } = await startBehindBox();
    await host.filter({ incoming: [REJECT, "drop"].map((rule) => `ip saddr ${holderHost.ip} ${rule}`) });
    cut("close");
    await survives(() => host.heal());
  });

  test("from port-mapping proxies that restart", async () => {
    const { host, memberMapper, cut, survives } = await startBehindBox({ mode: "", memberIsMapped: true });
    await memberMapper.kill();
    cut("close");
    await survives(() => startMapper(host));
  });

  test.each([0, 600])("from a forged close in a pause, with %i connections to accept", async (count) => {
    const { member, host, holderHost, cut, survives } = await startBehindBox();
    member.process.process.kill("SIGSTOP");
    const flood = `for (let n = 0; n < ${count}; n++) net.connect(8301, "${host.ip}").on("error", () => {})`;
    const flooder = spawnProcess(process.execPath, ["-e", flood], { host: holderHost });
    // For a listener, these are the length of the accept queue and its limit.
    const queue = async () => (await run("ss", ["-N", host.namespace, "-Hltn", "sport = 8301"])).split(/\s+/);
    if (count > 0)
      await eventually(() => queue().then(([, length, limit]) => Number(length) > Number(limit)));
    cut("close");
    await survives(async () => {
      await flooder.kill();
      member.process.process.kill("SIGCONT");
    });
  });

  test("from a forged close in a partition", async () => {
    const { host, cut, survives } = await startBehindBox();
    await host.filter({ incoming: ["drop"], outgoing: ["drop"] });
    cut("close");
    await survives(() => host.heal());
  });

  test("from a holder whose own firewall rejects all that it sends", async () => {
    const { holderHost, cut, survives } = await startBehindBox();
    await holderHost.filter({ outgoing: [REJECT, "drop"] });
    cut("close");
    await survives(() => holderHost.heal());
  });

  test("from a holder that is paused through a forged close", async () => {
    const { server, holder, cut, survives } = await startBehindBox();
    holder.process.process.kill("SIGSTOP");
    cut("close");
    await throughout(4_500, () => neverFailed(server));
    holder.process.process.kill("SIGCONT");
    await survives();
  });
});
