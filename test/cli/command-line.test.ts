import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";
import {
  AGENT_FLAGS,
  JOIN_FLAG,
  SERVICE_FLAGS,
  servicesFromFlags,
  settingsFromFlags,
} from "../../src/cli/agent-flags.js";
import { parseCommandLine } from "../../src/cli/command-line.js";
import { CONSUL_FLAGS, settingsFromConsulFlags } from "../../src/cli/consul-flags.js";
import { fileOf, folderOf, KEY } from "../config/samples.js";

const spec = { name: "join", description: "", examples: [], operands: "[address...]" };
const joinLine = (args: string, env = {}) =>
  parseCommandLine(
    { ...spec, flags: [...SERVICE_FLAGS, JOIN_FLAG, ...AGENT_FLAGS] },
    args.split(" ").filter(Boolean),
    env,
  );
const asConsul = async (args: string[], env = {}) =>
  settingsFromConsulFlags(parseCommandLine({ ...spec, flags: CONSUL_FLAGS }, args, env), env);

afterEach(() => vi.unstubAllEnvs());

describe("our flags", () => {
  test("each reaches its option", async () => {
    const line = joinLine(
      `a b:1 --node n --datacenter East --bind ::1 --advertise 10.0.0.1:9 --client 127.0.0.2
      --serf-lan-port 0 --http-port 0 --encrypt ${KEY} --node-meta url:http://a --node-meta k:v --data-dir /d
      --log-level DEBUG --log-json --service web:80 --service worker --ttl 10s`.replace(/\s+/g, " "),
    );
    expect(await settingsFromFlags(line, line.operands)).toMatchObject({
      agent: {
        join: ["a", "b:1"],
        node: "n",
        datacenter: "east",
        bind: "::1",
        advertise: "10.0.0.1:9",
        port: 0,
        encrypt: [KEY],
        nodeMeta: { url: "http://a", k: "v" },
        dataDir: "/d",
      },
      http: { listeners: [{ host: "127.0.0.2", port: 0 }] },
      dns: undefined,
      log: { level: "debug", json: true },
    });
    const checks = [{ probe: { kind: "ttl", ttlMs: 10_000 } }];
    expect(servicesFromFlags(line)).toEqual([
      { name: "web", port: 80, checks },
      { name: "worker", port: 0, checks },
    ]);
  });

  test("a flag beats its variable, which beats a file", async () => {
    const file = fileOf("a.json", { node_name: "file", datacenter: "file", domain: "file", log_json: true });
    const env = {
      TSAGENT_CONFIG_FILE: file,
      TSAGENT_NODE: "env",
      TSAGENT_DATACENTER: "env",
      TSAGENT_DOMAIN: "",
      TSAGENT_JOIN: "a, b",
      TSAGENT_LOG_JSON: "false",
    };
    expect(await settingsFromFlags(joinLine("--node flag", env))).toMatchObject({
      agent: { node: "flag", datacenter: "env", domain: "file", join: ["a", "b"] },
      log: { json: false },
    });
  });

  test("Consul's token variables give the default token, unless something else does", async () => {
    const tokenOf = async (args) => (await settingsFromFlags(joinLine(args))).agent.acl.tokens.default;
    vi.stubEnv("CONSUL_HTTP_TOKEN_FILE", "");
    vi.stubEnv("CONSUL_HTTP_TOKEN", "variable");
    expect(await tokenOf("")).toBe("variable");
    vi.stubEnv("CONSUL_HTTP_TOKEN_FILE", fileOf("token", "file\n"));
    expect(await tokenOf("")).toBe("file");
    expect(await tokenOf("--token flag")).toBe("flag");
  });

  test("a wrapped command's arguments stay as they are", () => {
    const wrapper = { ...spec, flags: [JOIN_FLAG], wrapsCommand: true };
    for (const separator of [[], ["--"]]) {
      const line = parseCommandLine(
        wrapper,
        ["-join", "a", ...separator, "nginx", "-g", "--help", "--", "-join"],
        {},
      );
      expect([line.list("join"), line.operands]).toEqual([["a"], ["nginx", "-g", "--help", "--", "-join"]]);
    }
  });

  test.each([
    ["--encrpyt=s3cr3t", {}, 'unknown flag --encrpyt. Did you mean "--encrypt"?'],
    ["--node --token=s3cr3t", {}, "--node needs a value"],
    ["-node -token=s3cr3t", {}, "--node needs a value"],
    ["--node", {}, "--node needs a value"],
    ["-Token=s3cr3t", {}, "unknown flag --Token."],
    ["---token=s3cr3t", {}, "one or two dashes"],
    ["–token=s3cr3t", {}, "typographic dash"],
    ["--encrypt s3cr3t", {}, "--encrypt: the gossip key is not base64"],
    ["", { TSAGENT_ENCRYPT: "s3cr3t" }, "TSAGENT_ENCRYPT: the gossip key is not base64"],
    ["--http-port eighty", {}, '--http-port: expected a whole number, got "eighty"'],
    ["--bind eth0", {}, '--bind: "eth0" is not an IP address'],
    ["--log-json=maybe", {}, "--log-json: expected true or false"],
    ["--service web:99999", {}, "such as web:8080"],
    ["--service web:1 --service web:2", {}, "given twice"],
    ["--service web:1 --ttl 10", {}, '--ttl: invalid duration "10"'],
    ["--ttl 10s", {}, "needs a --service"],
    ["10.0.0.1:0", {}, "the port must be from 1 to 65535"],
  ])("%s %j is refused with its cause", async (args, env, cause) => {
    const load = async () => {
      const line = joinLine(args, env);
      servicesFromFlags(line);
      await settingsFromFlags(line, line.operands);
    };
    const { message } = await load().catch((error) => error);
    expect(message).toContain(cause);
    expect(message).not.toContain("s3cr3t");
  });
});

describe("Consul's command line", () => {
  test("takes one dash, = and switches with values, and keeps Consul's defaults", async () => {
    const args =
      "-server=false -ui -rejoin -retry-join a -retry-join=b:1 -join c -serf-lan-port=9301 -http-port 0 -encrypt= -https-port -1";
    const settings = await asConsul(args.split(" "));
    expect(settings).toMatchObject({
      agent: { join: ["c:9301", "a:9301", "b:1"], port: 9301 },
      http: undefined,
      dns: { listen: [{ host: "127.0.0.1", port: 8600 }] },
      ignoredKeys: ["ui", "rejoin_after_leave"],
    });
    expect(settings.agent.encrypt).toBeUndefined();
  });

  test("merges lists as Consul does: flags, then files in the order given, then -hcl", async () => {
    const layer = (name) => ({ retry_join: [name] });
    const args = [
      "-retry-join=flag",
      "-hcl",
      'retry_join = ["hcl"]',
      "-config-dir",
      folderOf({ "z.json": layer("dir") }),
      "-config-file",
      fileOf("a.json", layer("file")),
    ];
    expect((await asConsul(args)).agent.join).toEqual(["flag", "dir", "file", "hcl"]);
  });

  test("-hcl beats a flag, as in Consul, and its variable does not", async () => {
    const hcl = 'client_addr = "127.0.0.5"';
    const hostOf = async (args, env = {}) => (await asConsul(args, env)).http.listeners[0].host;
    expect(await hostOf(["-hcl", hcl, "-client=127.0.0.6"])).toBe("127.0.0.5");
    expect(await hostOf(["-client=127.0.0.6"], { TSAGENT_HCL: hcl })).toBe("127.0.0.6");
  });

  test.each(["-dev", "-server", "-bootstrap-expect=3"])("%s names server mode", async (flag) => {
    await expect(asConsul([flag])).rejects.toThrow("server mode is not supported");
  });

  test("reads the official image's variables, under the flags", async () => {
    const [loopback] = Object.entries(networkInterfaces()).find(([, addresses]) => addresses[0].internal);
    const env = {
      CONSUL_CONFIG_DIR: folderOf({ "a.json": { node_name: "dir", datacenter: "dir" } }),
      CONSUL_LOCAL_CONFIG: '{"node_name": "local", "bind_addr": "10.0.0.1", "client_addr": "10.0.0.1"}',
      CONSUL_DATA_DIR: "/data",
      CONSUL_BIND_INTERFACE: loopback,
      CONSUL_CLIENT_INTERFACE: loopback,
    };
    expect(await asConsul([], env)).toMatchObject({
      agent: { node: "local", datacenter: "dir", dataDir: "/data", bind: "127.0.0.1" },
      http: { listeners: [{ host: "127.0.0.1" }] },
    });
    expect((await asConsul(["-bind=127.0.0.9"], env)).agent.bind).toBe("127.0.0.9");
    await expect(asConsul([], { CONSUL_BIND_INTERFACE: "nowhere0" })).rejects.toThrow(
      `These do: ${loopback}`,
    );
    await expect(asConsul([], { CONSUL_LOCAL_CONFIG: "{node_name:a}" })).rejects.toThrow(
      /^CONSUL_LOCAL_CONFIG:1:2: .*If a shell removed the quotes/,
    );
  });

  test("reads nothing twice after the image's entrypoint has run", async () => {
    const text = '{"service": {"name": "web"}}';
    const folder = folderOf({ "local.json": `${text}\n` });
    const env = { CONSUL_CONFIG_DIR: folder, CONSUL_LOCAL_CONFIG: text };
    expect((await asConsul(["-config-dir", join(folder, ".")], env)).agent.services).toEqual([
      { name: "web" },
    ]);
  });

  test("does not lend CONSUL_HTTP_TOKEN to anonymous callers", async () => {
    const env = { CONSUL_HTTP_TOKEN: "app" };
    expect((await asConsul(["-hcl", 'watches { type = "nodes" args = ["x"] }'], env)).watches[0].token).toBe(
      "app",
    );
    expect((await asConsul([], env)).agent.acl.tokens).toEqual({ agent: "app", registration: "app" });
    expect((await asConsul(["-hcl", 'acl_token = "own"'], env)).agent.acl.tokens).toEqual({ default: "own" });
  });
});
