import { copyFileSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect } from "node:tls";
import { beforeAll, describe, expect, test } from "vitest";
import { collect, embed, MODES } from "../library/embed.js";
import { eventually } from "../support/index.js";
import { SecretVolume } from "../support/secret-volume.js";
import { fileOf, newKey, newNode, SecuredCluster } from "./secured-cluster.js";

const RULES = ['service_prefix "" { policy = "write" }', 'node_prefix "" { policy = "write" }'];

let cluster: SecuredCluster;
beforeAll(async () => void (cluster = await SecuredCluster.start()));

function securedOptions(pair = cluster.authority.issue("client.dc1.consul")) {
  const { ip, name } = newNode();
  const tls = { caFile: cluster.authority.caFile, ...pair };
  const acl = { tokens: { default: cluster.rootToken } };
  return { join: cluster.server.address, node: name, bind: ip, encrypt: cluster.key, tls, acl };
}

const statusOf = async (node: string, id: string) =>
  (await cluster.server.http.get(`/v1/health/node/${node}`)).find(({ CheckID }) => CheckID === id)?.Status;

function servedName(host: string, port: number) {
  return new Promise((resolve, reject) => {
    const socket = connect(
      { host, port, servername: "localhost", ca: readFileSync(cluster.authority.caFile) },
      () => {
        resolve(socket.getPeerCertificate().subject.CN);
        socket.destroy();
      },
    ).on("error", reject);
  });
}

describe.concurrent("with no reload", () => {
  test.each(MODES)(
    "the library $mode reports a missing token file, and goes on with its successor",
    async ({ inline }) => {
      const [first, second] = await Promise.all([cluster.token(...RULES), cluster.token(...RULES)]);
      const file = fileOf(first, "token");
      const agent = await embed({ ...securedOptions(), inline, acl: { tokens: { default: { file } } } });
      const problems = collect(agent, "problem");
      const web = await agent.register({ name: "web", check: { ttl: "1h" } });

      rmSync(file);
      await eventually(() => expect(problems.join()).toContain("keeping the default token in use"));
      await web.pass();
      await web.synced();

      writeFileSync(file, second);
      await cluster.deleteToken(first);
      await web.fail();
      await eventually(async () => expect(await statusOf(agent.node.name, "service:web")).toBe("critical"));
    },
  );

  test("the command follows a token that Kubernetes swaps", async () => {
    const [first, second] = await Promise.all([cluster.token(...RULES), cluster.token(...RULES)]);
    const volume = new SecretVolume({ token: first });
    const node = newNode();
    const args = ["--token-file", volume.path("token"), "--service", "web:80", "--ttl", "1h"];
    const agent = await cluster.startAgent(node, {}, { args });
    await eventually(async () => expect(await statusOf(node.name, "service:web")).toBe("critical"));

    volume.update({ token: second });
    await cluster.deleteToken(first);
    await agent.root.put("/v1/agent/check/pass/service:web");
    await eventually(async () => expect(await statusOf(node.name, "service:web")).toBe("passing"));
    expect(agent.process.output).not.toContain(second);
  });

  test("an expired certificate gives way to one whose key comes later, for the servers and for HTTPS", async () => {
    const own = cluster.authority.issue("old", { days: [-2, -1] });
    const next = cluster.authority.issue("new");
    const options = securedOptions(own);
    const agent = await embed({ ...options, http: { host: options.bind, port: 8501, tls: own } });
    const problems = collect(agent, "problem");
    await agent.register({ name: "api" });

    copyFileSync(next.certFile, own.certFile);
    await eventually(() => expect(problems.join()).toContain("is not the key of"));
    expect(await cluster.servicesOf(options.node)).toEqual([]);
    copyFileSync(next.keyFile, own.keyFile);
    await eventually(async () => expect(await cluster.servicesOf(options.node)).toEqual(["api"]));
    await eventually(async () => expect(await servedName(options.bind, 8501)).toBe("new"));
  });

  test("the command gets into the pool once its key file holds the pool's key", async () => {
    const node = newNode();
    const file = fileOf(newKey(), "keys");
    const args = ["--encrypt-file", file, "--token", cluster.rootToken, "--service", "late:80"];
    const agent = await cluster.startAgent(node, { encrypt: "", acl: { enabled: false } }, { args });
    await agent.process.waitForOutput("cannot join yet");
    writeFileSync(file, cluster.key);
    await eventually(async () => expect(await cluster.servicesOf(node.name)).toEqual(["late"]));
  });
});

test("a key that the pool does not have yet is installed, and does not cut the node off", async () => {
  const file = fileOf(cluster.key, "keys");
  const agent = await embed({ ...securedOptions(), encrypt: { file } });
  await agent.joined();
  const early = newKey();
  writeFileSync(file, early);
  // The answer to this query travels under our primary key.
  await eventually(async () => {
    const rings = await cluster.server.http.get("/v1/operator/keyring");
    expect(rings.find(({ WAN }) => !WAN).Keys[early]).toBe(1);
  });
});
