import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { Authority } from "../../rpc/tls/authority.js";
import { defer } from "../../support/index.js";

const claims = {
  iss: "kubernetes/serviceaccount",
  "kubernetes.io/serviceaccount/namespace": "default",
  "kubernetes.io/serviceaccount/service-account.name": "web",
  "kubernetes.io/serviceaccount/service-account.uid": "1",
};
export const BEARER_TOKEN = [{ alg: "RS256" }, claims, "unsigned"]
  .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
  .join(".");

/** The two calls that Consul 1.7's only auth method makes, answered on loopback. Gives that method's `Config`. */
export async function startKubernetesStandIn() {
  const authority = new Authority();
  const { certFile, keyFile } = authority.issue("localhost");
  const review = {
    apiVersion: "authentication.k8s.io/v1",
    kind: "TokenReview",
    status: { authenticated: true, user: { username: "system:serviceaccount:default:web", uid: "1" } },
  };
  const account = {
    apiVersion: "v1",
    kind: "ServiceAccount",
    metadata: { name: "web", namespace: "default", uid: "1" },
  };
  const server = createServer(
    { cert: readFileSync(certFile), key: readFileSync(keyFile) },
    (request, response) => {
      response.setHeader("Content-Type", "application/json").setHeader("Connection", "close");
      response.end(JSON.stringify(request.method === "POST" ? review : account));
    },
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  defer(() => server.close());
  return {
    Host: `https://localhost:${(server.address() as AddressInfo).port}`,
    CACert: readFileSync(authority.caFile, "utf8"),
    ServiceAccountJWT: BEARER_TOKEN,
  };
}
