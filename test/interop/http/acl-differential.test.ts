import { beforeAll, test } from "vitest";
import { type Consul, eventually, startGoClient, startServer, startTsagent } from "../../support/index.js";
import { ACL_CASES } from "./acl-cases.js";
import type { Side } from "./compare.js";
import { BEARER_TOKEN, startKubernetesStandIn } from "./kubernetes.js";
import { IS_LIVE, Reference } from "./reference.js";

const acl = 'primary_datacenter = "dc1" acl { enabled = true default_policy = "deny" }';
const config = { primary_datacenter: "dc1", acl: { enabled: true, default_policy: "deny" } };

/** No token exists yet: the first case makes one. */
async function startSide(
  startClient: (server: Consul) => Promise<Pick<Consul, "http" | "name">>,
): Promise<Side> {
  const [server, kubernetes] = await Promise.all([startServer({ config }), startKubernetesStandIn()]);
  const { http, name } = await startClient(server);
  await eventually(() => http.get("/v1/acl/replication"));
  await eventually(() => server.log.includes("anonymous token"));
  const values = {
    me: name,
    serverName: server.name,
    bearer: BEARER_TOKEN,
    k8sHost: kubernetes.Host,
    k8sJwt: kubernetes.ServiceAccountJWT,
    k8sCa: JSON.stringify(kubernetes.CACert).slice(1, -1),
  };
  return { http, values };
}

const reference = new Reference("acl");
let ours: Side;
beforeAll(async () => {
  [ours, reference.client] = await Promise.all([
    startSide(({ address }) => startTsagent({ join: [address], args: ["--hcl", acl] })),
    IS_LIVE ? startSide(({ address }) => startGoClient({ join: [address], config })) : undefined,
  ]);
});

test.each(ACL_CASES.map((testCase, at) => [at, testCase.request, testCase] as const))(
  "%i: %s",
  (_at, _request, testCase) => reference.expectSame(ours, testCase),
);
