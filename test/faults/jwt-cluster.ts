import { execFileSync } from "node:child_process";
import { generateKeyPairSync, randomUUID, sign } from "node:crypto";
import { ROOT } from "../../scripts/lib/paths.js";
import { newKey } from "../interop/secured-cluster.js";
import { Authority } from "../rpc/tls/authority.js";
import {
  type Consul,
  type ConsulOptions,
  CONSUL_BIN,
  consulIsAtLeast,
  eventually,
  startCluster,
  startServer,
} from "../support/index.js";
import { SecretVolume } from "../support/secret-volume.js";

/** Consul 1.7 has neither the JWT auth method nor auto_config. */
const program = consulIsAtLeast("1.8.7")
  ? CONSUL_BIN
  : execFileSync(process.execPath, ["--import", "tsx", "scripts/peer.ts", "consul-1.8.7"], { cwd: ROOT })
      .toString()
      .trim();

const ISSUER = "https://issuer.example";
const RULES = `
  node_prefix "" { policy = "write" }
  agent_prefix "" { policy = "read" }
  service_prefix "web" { policy = "write" }
  session_prefix "" { policy = "write" }
  key_prefix "locks/" { policy = "write" }`;

/** Real servers with a gossip key, mutual TLS and default-deny ACLs, which trade a JWT for one-minute tokens. */
export class JwtCluster {
  readonly key = newKey();
  readonly rootToken = randomUUID();
  readonly authority = new Authority();
  readonly #signer = generateKeyPairSync("ec", { namedCurve: "P-256" });
  servers: Consul[];

  get server() {
    return this.servers[0];
  }

  static async start({ size = 1, config: changes = {}, ...place }: ConsulOptions & { size?: number } = {}) {
    const cluster = new JwtCluster();
    const keys = [cluster.#signer.publicKey.export({ type: "spki", format: "pem" })];
    const authorization = {
      jwt_validation_pub_keys: keys,
      jwt_supported_algs: ["ES256"],
      bound_issuer: ISSUER,
      claim_mappings: { sub: "node_name" },
      claim_assertions: ['value.node_name == "${node}"'],
    };
    const config = {
      ...cluster.authority.serverConfig(),
      encrypt: cluster.key,
      ports: { https: 8501 },
      connect: { enabled: true },
      auto_config: { authorization: { enabled: true, static: authorization } },
      primary_datacenter: "dc1",
      acl: {
        enabled: true,
        default_policy: "deny",
        tokens: { master: cluster.rootToken, agent: cluster.rootToken },
      },
      ...changes,
    };
    cluster.servers =
      size > 1
        ? await startCluster(size, { program, config })
        : [await startServer({ ...place, program, config })];
    const { http } = cluster.server;
    // An older server serves its new ACL system only a moment after it is elected.
    const { ID } = await eventually(() => http.put("/v1/acl/policy", { Name: "app", Rules: RULES }));
    await http.put("/v1/acl/role", { Name: "app", Policies: [{ ID }] });
    await http.put("/v1/acl/auth-method", {
      Name: "platform",
      Type: "jwt",
      MaxTokenTTL: "1m",
      Config: {
        JWTValidationPubKeys: keys,
        JWTSupportedAlgs: ["ES256"],
        BoundIssuer: ISSUER,
        ClaimMappings: { role: "role" },
      },
    });
    await http.put("/v1/acl/binding-rule", {
      AuthMethod: "platform",
      BindType: "role",
      BindName: "${value.role}",
    });
    if (config.connect.enabled)
      await eventually(async () => (await http.get("/v1/connect/ca/roots")).ActiveRootID !== "");
    return cluster;
  }

  jwt(node: string, claims = {}) {
    const now = Math.floor(Date.now() / 1000);
    const payload = {
      iss: ISSUER,
      sub: node,
      role: "app",
      jti: randomUUID(),
      nbf: now - 7200,
      exp: now + 3600,
      ...claims,
    };
    const signed = [{ alg: "ES256", typ: "JWT" }, payload]
      .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
      .join(".");
    const key = { key: this.#signer.privateKey, dsaEncoding: "ieee-p1363" as const };
    return `${signed}.${sign("sha256", Buffer.from(signed), key).toString("base64url")}`;
  }

  expiredJwt(node: string) {
    return this.jwt(node, { exp: Math.floor(Date.now() / 1000) - 3600 });
  }

  /** The JWT's file, as a platform mounts it. */
  mount(jwt: string) {
    const volume = new SecretVolume({ jwt: `${jwt}\n` });
    return { path: volume.path("jwt"), replace: (next: string) => volume.update({ jwt: next }) };
  }

  /** The tokens that the servers hold for a node, from logins or from auto_config, oldest first. */
  async tokensOf(node: string, origin: "login" | "Auto Config") {
    const all = await this.server.http.get("/v1/acl/tokens");
    return all
      .filter(({ Description }) => Description.includes(origin) && Description.includes(`"${node}"`))
      .sort((a, b) => a.CreateIndex - b.CreateIndex)
      .map(({ AccessorID }) => AccessorID as string);
  }

  async secretOf(accessor: string): Promise<string> {
    return (await this.server.http.get(`/v1/acl/token/${accessor}`)).SecretID;
  }
}
