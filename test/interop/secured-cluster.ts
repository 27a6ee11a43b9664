import { randomBytes, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { fileOf as namedFile } from "../config/samples.js";
import { Authority } from "../rpc/tls/authority.js";
import { Api, type Consul, eventually, nameAt, newIp, startServer, startTsagent } from "../support/index.js";

export const newKey = () => randomBytes(32).toString("base64");

export const fileOf = (content: string | object, name = "config.json") => namedFile(name, content);

const MANUAL = readFileSync(new URL("../../docs/security.md", import.meta.url), "utf8");

/** The rules of a policy exactly as docs/security.md prints it, for another node and service. */
export function documentedRules(policy: string, node: string, service: string) {
  const [, rules] = new RegExp(`\`\`\`hcl\n# ${policy}:.*\n([^\`]+)\n\`\`\``).exec(MANUAL)!;
  return rules.replaceAll('"web-1"', `"${node}"`).replaceAll('"web"', `"${service}"`).split("\n");
}

/** The address and name of an agent that has yet to start, so that its tokens can be made first. */
export function newNode() {
  const ip = newIp();
  return { ip, name: nameAt("ts", ip) };
}

/** A real server with a gossip key, mutual TLS, auto_encrypt and default-deny ACLs. */
export class SecuredCluster {
  readonly key = newKey();
  readonly rootToken = randomUUID();
  readonly authority = new Authority();
  server: Consul;

  static async start() {
    const cluster = new SecuredCluster();
    const tokens = { master: cluster.rootToken, agent: cluster.rootToken };
    cluster.server = await startServer({
      config: {
        ...cluster.authority.serverConfig(),
        encrypt: cluster.key,
        connect: { enabled: true },
        auto_encrypt: { allow_tls: true },
        primary_datacenter: "dc1",
        acl: { enabled: true, default_policy: "deny", tokens },
      },
    });
    // An older server serves its new ACL system only a moment after it is elected.
    await eventually(() => cluster.token('key "ready" { policy = "read" }'));
    return cluster;
  }

  /** Config keys that get an agent through gossip and TLS, in Consul's old spelling. */
  clientConfig(pair = this.authority.issue("client.dc1.consul")) {
    const tls = { ca_file: this.authority.caFile, cert_file: pair.certFile, key_file: pair.keyFile };
    return { encrypt: this.key, ...tls, verify_server_hostname: true };
  }

  /** The secret of a new token with these rules. */
  async token(...rules: string[]): Promise<string> {
    const { http } = this.server;
    const { ID } = await http.put("/v1/acl/policy", { Name: randomUUID(), Rules: rules.join("\n") });
    return (await http.put("/v1/acl/token", { Policies: [{ ID }] })).SecretID;
  }

  async deleteToken(token: string) {
    const { AccessorID } = await this.server.http.get("/v1/acl/token/self", { token });
    await this.server.http.delete(`/v1/acl/token/${AccessorID}`);
  }

  /** The IDs of a node's services in the catalog, sorted. */
  async servicesOf(node: string) {
    return Object.keys((await this.server.node(node))?.Services ?? {}).sort();
  }

  /** Starts `tsagent join`, waits until it lets `token` in, and adds `root`: its API with every right. */
  async startAgent(
    node: ReturnType<typeof newNode>,
    config: object,
    { args = [] as string[], env = {}, token = this.rootToken } = {},
  ) {
    const files = [this.clientConfig(), { acl: { enabled: true } }, config].map((each) => fileOf(each));
    const flags = [...files.flatMap((file) => ["--config-file", file]), ...args];
    const agent = await startTsagent({ ...node, join: [this.server.address], args: flags, env });
    const root = new Api(agent.http.url, this.rootToken);
    await agent.process.whileRunning(() => root.get("/v1/agent/self", { token }));
    return { ...agent, root };
  }
}
