import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, get, type RequestOptions } from "node:https";
import type { TLSSocket } from "node:tls";
import { describe, expect, test } from "vitest";
import { ask } from "../dns/client.js";
import { Authority } from "../rpc/tls/authority.js";
import { defer } from "../support/cleanup.js";
import { eventually, newIp, startGoClient, startServer, startTsagent } from "../support/index.js";
import { fileOf, newNode, SecuredCluster } from "./secured-cluster.js";

const configured = (config: object) => ["--config-file", fileOf(config)];
const ECDSA_AES_256 = "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384";

describe.concurrent("settings of Consul's client", () => {
  test("DNS looks up with acl.tokens.dns, which agent/token/dns replaces, and else with the default token", async () => {
    const cluster = await SecuredCluster.start();
    const reader = (name: string) =>
      cluster.token(`service "${name}" { policy = "read" }`, 'node_prefix "" { policy = "read" }');
    const [a, b, c] = await Promise.all(["a", "b", "c"].map(reader));
    for (const Service of ["a", "b", "c"])
      await cluster.server.http.put("/v1/catalog/register", {
        Node: "n",
        Address: "127.0.0.9",
        Service: { Service },
      });
    const node = newNode();
    const acl = { tokens: { dns: a, default: c, agent: cluster.rootToken } };
    const { root } = await cluster.startAgent(node, { acl, ports: { dns: 8600 } });
    const resolving = async () => {
      const replies = ["a", "b", "c"].map(async (name) => {
        const { answers } = await ask({ host: node.ip, port: 8600 }, `${name}.service.consul`);
        return answers.length > 0 ? name : "";
      });
      return (await Promise.all(replies)).join("");
    };
    expect(await resolving()).toBe("a");
    expect((await root.get("/v1/health/service/a", { token: "" })).length).toBe(0);
    await root.put("/v1/agent/token/dns", { Token: b });
    expect(await resolving()).toBe("b");
    await root.put("/v1/agent/token/dns", { Token: "" });
    expect(await resolving()).toBe("c");
  });

  test("HTTPS serves the certificate from auto_encrypt, with the cipher suites that were chosen", async () => {
    const cluster = await SecuredCluster.start();
    const node = newNode();
    await cluster.startAgent(node, {
      cert_file: "",
      key_file: "",
      auto_encrypt: { tls: true, ip_san: [node.ip] },
      tls_cipher_suites: ECDSA_AES_256,
      ports: { https: 8501 },
      acl: { tokens: { agent: cluster.rootToken } },
    });
    const { Roots } = await cluster.server.http.get("/v1/connect/ca/roots");
    const cipherWith = async (options: RequestOptions) => {
      const url = `https://${node.ip}:8501/v1/status/leader`;
      const [response] = await once(
        get(url, { agent: false, ca: Roots[0].RootCert, ...options }),
        "response",
      );
      expect(response.resume().statusCode).toBe(200);
      return (response.socket as TLSSocket).getCipher();
    };
    expect(await cipherWith({ maxVersion: "TLSv1.2" })).toMatchObject({ standardName: ECDSA_AES_256 });
    expect(await cipherWith({})).toMatchObject({ version: "TLSv1.3" });
    const other = { maxVersion: "TLSv1.2", ciphers: "ECDHE-ECDSA-AES128-GCM-SHA256" } as const;
    await expect(cipherWith(other)).rejects.toThrow(/handshake failure/);
  });

  test("past limits.rpc_rate callers get 429, while bad news still goes out and still comes in", async () => {
    const server = await startServer();
    const service = { name: "web", check: { ttl: "10m", status: "passing" } };
    const args = configured({ limits: { rpc_rate: 0.001, rpc_max_burst: 3 }, service });
    const { http, name } = await startTsagent({ join: [server.address], args });
    await eventually(async () => expect((await server.checks(name))["service:web"]).toBe("passing"));
    const cached = "/v1/health/service/web?cached&passing";
    expect(await http.get(cached)).toHaveLength(1);
    for (let call = 0; call < 2; call++) await http.get("/v1/catalog/nodes");
    for (const path of ["catalog/nodes", "kv/a?index=1&wait=1s", "health/service/other?cached"]) {
      const { status, text } = await http.request("GET", `/v1/${path}`);
      expect({ path, status, text }).toEqual({ path, status: 429, text: "RPC rate limit exceeded" });
    }

    await http.put("/v1/agent/check/fail/service:web");
    await eventually(async () => expect(await http.get(cached)).toEqual([]));
    expect((await server.checks(name))["service:web"]).toBe("critical");
  });

  test.each(["our", "the system's"])(
    "under enable_agent_tls_for_checks, a check accepts server_name from %s CA",
    async (whose) => {
      const authority = new Authority();
      const { certFile, keyFile } = authority.issue("app.test");
      const ip = newIp();
      const app = createServer({ cert: readFileSync(certFile), key: readFileSync(keyFile) }, (_, reply) =>
        reply.end(),
      );
      defer(() => void app.close().closeAllConnections());
      await once(app.listen(8443, ip), "listening");
      const args = configured({
        ca_file: whose === "our" ? authority.caFile : undefined,
        enable_agent_tls_for_checks: true,
        server_name: "app.test",
        check: { name: "app", http: `https://${ip}:8443/`, interval: "1s" },
      });
      const env = whose === "our" ? {} : { SSL_CERT_FILE: authority.caFile };
      const { http } = await startTsagent({ join: [newIp()], ip, args, env });
      await eventually(async () => expect((await http.get("/v1/agent/checks")).app.Status).toBe("passing"));
    },
  );

  test("serf_lan_allowed_cidrs keeps other members off our list, and us healthy", async () => {
    const server = await startServer();
    const [ip, insideIp] = [newIp(), newIp()];
    const serf_lan_allowed_cidrs = [server.ip, ip, insideIp].map((each) => `${each}/32`);
    const early = await startGoClient({ join: [server.address] });
    const agent = await startTsagent({
      join: [server.address],
      ip,
      args: configured({ serf_lan_allowed_cidrs }),
    });
    await agent.process.waitForOutput("joined the pool");
    const late = await startGoClient({ join: [agent.address, server.address] });
    const inside = await startGoClient({ join: [server.address], ip: insideIp });
    const names = async () => (await agent.http.get("/v1/agent/members")).map(({ Name }) => Name).sort();
    await eventually(async () =>
      expect(await names()).toEqual([agent.name, inside.name, server.name].sort()),
    );
    for (const outside of [early, late])
      expect((await outside.checks(agent.name)).serfHealth).toBe("passing");
  });

  test("serf_lan_allowed_cidrs that leaves out every server is named, and the pool never hears of us", async () => {
    const server = await startServer();
    const ip = newIp();
    const args = configured({ serf_lan_allowed_cidrs: [`${ip}/32`] });
    const agent = await startTsagent({ join: [server.address], ip, args });
    await agent.process.waitForOutput(/every server, such as [\d.]+, is outside .*serf.lan.allowed.cidrs/);
    expect(server.log).not.toContain(agent.name);
  });
});
