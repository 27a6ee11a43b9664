import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createHttp2Server, createSecureServer } from "node:http2";
import { createServer as createHttpsServer } from "node:https";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { grpcRoutes, httpRoutes, serve } from "../checks/targets.js";
import {
  consulIsAtLeast,
  eventually,
  newIp,
  runConsul,
  startGoClient,
  startServer,
  tempDir,
} from "../support/index.js";
import { startOurs } from "./http/pair.js";

const sh = (line: string) => ({ Args: ["sh", "-c", line] });

/** The status that both must reach, and the definition. With `worded`, the reason is each runtime's own. */
const CASES: Record<string, [string, (at: Record<string, string>) => object, "worded"?]> = {
  "HTTP 200": ["passing", ({ http }) => ({ HTTP: `http://${http}/status/200` })],
  "HTTP 429": ["warning", ({ http }) => ({ HTTP: `http://${http}/status/429` })],
  "HTTP 503": ["critical", ({ http }) => ({ HTTP: `http://${http}/status/503` })],
  "HTTP HEAD": ["passing", ({ http }) => ({ HTTP: `http://${http}/status/200`, Method: "HEAD" })],
  "HTTP default headers": ["passing", ({ http }) => ({ HTTP: `http://${http}/echo` })],
  "HTTP own request": [
    "passing",
    ({ http }) => ({
      HTTP: `http://${http}/echo`,
      Method: "PUT",
      Body: "é",
      Header: { Host: ["web"], "X-Probe": ["é", "b"], Accept: ["a/b"] },
    }),
  ],
  "HTTP 303": [
    "passing",
    ({ http }) => ({ HTTP: `http://${http}/redirect/303?to=/echo`, Method: "POST", Body: "x" }),
  ],
  "HTTP 307": [
    "passing",
    ({ http }) => ({ HTTP: `http://${http}/redirect/307?to=/echo`, Method: "POST", Body: "x" }),
  ],
  "HTTP redirect loop": ["critical", ({ http }) => ({ HTTP: `http://${http}/loop` }), "worded"],
  "HTTP long body": ["passing", ({ http }) => ({ HTTP: `http://${http}/long` })],
  "HTTP own cap": ["passing", ({ http }) => ({ HTTP: `http://${http}/long`, OutputMaxSize: 10 })],
  "HTTP endless body": ["passing", ({ http }) => ({ HTTP: `http://${http}/endless`, Timeout: "1s" })],
  "HTTP hang-up": ["critical", ({ http }) => ({ HTTP: `http://${http}/hang-up` })],
  "HTTP silence": ["critical", ({ http }) => ({ HTTP: `http://${http}/silent`, Timeout: "1s" }), "worded"],
  "HTTP refused": ["critical", ({ nobody }) => ({ HTTP: `http://${nobody}/` })],
  "HTTPS untrusted": ["critical", ({ https }) => ({ HTTP: `https://${https}/status/200` }), "worded"],
  "HTTPS unverified": [
    "passing",
    ({ https }) => ({ HTTP: `https://${https}/status/200`, TLSSkipVerify: true }),
  ],
  "TCP open": ["passing", ({ http }) => ({ TCP: http })],
  "TCP refused": ["critical", ({ nobody }) => ({ TCP: nobody })],
  "gRPC serving": ["passing", ({ grpc }) => ({ GRPC: grpc })],
  "gRPC not serving": [
    "critical",
    ({ grpc }) => ({ GRPC: `${grpc}/down` }),
    consulIsAtLeast("1.16.0") ? undefined : "worded",
  ],
  "gRPC unknown service": ["critical", ({ grpc }) => ({ GRPC: `${grpc}/other` })],
  "gRPC silence": ["critical", ({ grpc }) => ({ GRPC: `${grpc}/silent`, Timeout: "1s" })],
  "gRPC refused": ["critical", ({ nobody }) => ({ GRPC: nobody }), "worded"],
  "gRPC over TLS": ["passing", ({ grpcs }) => ({ GRPC: grpcs, GRPCUseTLS: true, TLSSkipVerify: true })],
  "gRPC against Go's server": ["critical", ({ goGrpc }) => ({ GRPC: goGrpc })],
  "script 0": ["passing", () => sh("echo fine")],
  "script 1": ["warning", () => sh("echo slow >&2; exit 1")],
  "script 2": ["critical", () => sh("echo down; exit 2")],
  "script long output": ["passing", () => sh("seq 5000")],
  "script timeout": ["critical", () => ({ ...sh("echo so far; sleep 60"), Timeout: "2s" })],
  "script missing": ["critical", () => ({ Args: ["no-such-program"] })],
  ...(consulIsAtLeast("1.13.0") && {
    "H2 ping": ["passing", ({ grpc }) => ({ H2PING: grpc, H2PingUseTLS: false })],
    "H2 ping over TLS": ["passing", ({ grpcs }) => ({ H2PING: grpcs, TLSSkipVerify: true })],
    "HTTP 302 not followed": [
      "critical",
      ({ http }) => ({ HTTP: `http://${http}/redirect/302?to=/echo`, DisableRedirects: true }),
    ],
  }),
};

let server, go, ours, at, certificates;

const register = (agent, Name: string, definition: object) =>
  agent.http.put("/v1/agent/check/register", { Name, Interval: "1s", ...definition });

/** The result as the servers hold it. A check has no output until it has run. */
const resultOf = (agent, name: string, status: string) =>
  eventually(async () => {
    const checks = await server.http.get(`/v1/health/node/${agent.name}`);
    const { Status, Output, Type } = checks.find(({ CheckID }) => CheckID === name);
    expect({ Status, Output }).toEqual({ Status: status, Output: expect.stringMatching(/./) });
    // Go quotes the URL in its errors from 1.14 on.
    return { Type, Output: Output.replace(/^Get "(.*?)":/, "Get $1:") };
  });

beforeAll(async () => {
  const cwd = (certificates = tempDir());
  await runConsul(["tls", "ca", "create"], { cwd });
  await runConsul(["tls", "cert", "create", "-server"], { cwd });
  const [cert, key] = ["", "-key"].map((end) => readFileSync(join(cwd, `dc1-server-consul-0${end}.pem`)));
  const ca = readFileSync(join(cwd, "consul-agent-ca.pem"));

  const config = { enable_script_checks: true, check_update_interval: "0s" };
  server = await startServer();
  [go, ours] = await Promise.all([
    startGoClient({ join: [server.address], config: { ...config, ports: { grpc: 8502 } } }),
    startOurs(server, config),
  ]);
  at = {
    http: await serve(createServer(httpRoutes)),
    https: await serve(createHttpsServer({ cert, key }, httpRoutes)),
    mutual: await serve(createHttpsServer({ cert, key, ca, requestCert: true }, httpRoutes)),
    grpc: await serve(createHttp2Server(grpcRoutes)),
    grpcs: await serve(createSecureServer({ cert, key }, grpcRoutes)),
    goGrpc: `${go.ip}:8502`,
    nobody: `${newIp()}:9`,
  };
  for (const [name, [, define]] of Object.entries(CASES))
    await Promise.all([go, ours].map((agent) => register(agent, name, define(at))));
});

test.concurrent.each(Object.keys(CASES))("%s gives what Consul's client gives", async (name) => {
  const [status, , worded] = CASES[name];
  // On a busy machine, a timeout can cut one run off at another point than the next.
  await eventually(async () => {
    const [theirs, mine] = await Promise.all([go, ours].map((agent) => resultOf(agent, name, status)));
    expect(mine).toEqual(worded ? { ...theirs, Output: mine.Output } : theirs);
  });
});

test.concurrent(
  "checks can trust the agent's CA and present its certificate, and still verify the name",
  async () => {
    const agent = await startOurs(server, {
      enable_agent_tls_for_checks: true,
      check_update_interval: "0s",
      ca_file: join(certificates, "consul-agent-ca.pem"),
      verify_outgoing: false,
      cert_file: join(certificates, "dc1-server-consul-0.pem"),
      key_file: join(certificates, "dc1-server-consul-0-key.pem"),
    });
    const HTTP = `https://${at.mutual}/status/200`;
    await register(agent, "named", { HTTP, TLSServerName: "server.dc1.consul" });
    await register(agent, "misnamed", { HTTP, TLSServerName: "other.dc1.consul" });
    await register(agent, "tcp", { TCP: at.https, TCPUseTLS: true });
    await register(agent, "h2", { H2PING: at.grpcs });
    await register(ours, "anonymous", { HTTP, TLSSkipVerify: true });

    expect((await resultOf(agent, "named", "passing")).Output).toContain("200 OK");
    expect((await resultOf(agent, "misnamed", "critical")).Output).toContain("other.dc1.consul");
    expect((await resultOf(agent, "tcp", "passing")).Output).toBe(`TCP+TLS connect ${at.https}: Success`);
    expect((await resultOf(agent, "h2", "passing")).Output).toBe("HTTP2 ping was successful");
    expect((await resultOf(ours, "anonymous", "critical")).Output).toContain(HTTP);
  },
);
