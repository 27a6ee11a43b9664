import { X509Certificate } from "node:crypto";
import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { RpcClient } from "../../src/rpc/client.js";
import { AutoEncrypt } from "../../src/rpc/tls/auto-encrypt.js";
import { ROTATION_SPREAD_MS } from "../../src/rpc/tls/renewal.js";
import { TlsCredentials } from "../../src/rpc/tls/credentials.js";
import type { TlsSettings } from "../../src/rpc/tls/settings.js";
import { createContext } from "../../src/runtime/context.js";
import { Authority } from "../rpc/tls/authority.js";
import { manualContext } from "../support/context.js";
import {
  type Consul,
  defer,
  eventually,
  runConsul,
  startServer,
  startTcpProxy,
  newIp,
  tempDir,
} from "../support/index.js";

const identity = { datacenter: "dc1", domain: "consul.", node: "web-1" };
const authority = new Authority();
const ours = {
  caFile: authority.caFile,
  ...authority.issue("client.dc1.consul"),
};

let consul: Consul;
beforeAll(async () => {
  const auto = { auto_encrypt: { allow_tls: true }, connect: { enabled: true } };
  consul = await startServer({ config: { ...authority.serverConfig(), ...auto } });
});

function connect(settings: TlsSettings | undefined, host = consul.ip, context = createContext()) {
  const tls = settings && new TlsCredentials(context, settings, identity);
  const client = new RpcClient(context, { tls });
  client.setServers([{ name: "server", host, port: 8300, useTls: false }]);
  defer(() => client.close());
  return { client, tls: tls!, ping: () => client.call("Status.Ping", {}) };
}

/** A real server that presents this certificate. It needs no leader to shake hands. */
const presenting = async (...certificate: Parameters<Authority["issue"]>) =>
  (await startServer({ config: authority.serverConfig(authority.issue(...certificate)), ready: false })).ip;

const refusal = (text: string | RegExp) => ({ code: "TLS_FAILED", message: expect.stringMatching(text) });

describe.concurrent("TLS to a real server", () => {
  test("works with what `consul tls` makes, and with ca_path", async () => {
    const cwd = tempDir();
    for (const args of ["ca create", "cert create -server", "cert create -client"]) {
      expect((await runConsul(["tls", ...args.split(" ")], { cwd })).code).toBe(0);
    }
    const pair = (role: string) => ({
      certFile: join(cwd, `dc1-${role}-consul-0.pem`),
      keyFile: join(cwd, `dc1-${role}-consul-0-key.pem`),
    });
    const caPath = tempDir();
    copyFileSync(join(cwd, "consul-agent-ca.pem"), join(caPath, "ca.pem"));
    const config = { ...authority.serverConfig(pair("server")), ca_file: join(caPath, "ca.pem") };
    const server = await startServer({ config, ready: false });
    expect(
      await connect({ caPath, verifyServerHostname: true, ...pair("client") }, server.ip).ping(),
    ).toEqual({});
  });

  test("trusts a configured intermediate without its root, as Go does", async () => {
    const intermediate = new Authority(new Authority());
    const server = await startServer({ config: intermediate.serverConfig(), ready: false });
    const settings = { ...ours, caFile: intermediate.caFile, ...intermediate.issue("client.dc1.consul") };
    expect(await connect(settings, server.ip).ping()).toEqual({});
  });

  test("refuses a certificate from another CA", async () => {
    const { ping } = connect({ ...ours, caFile: new Authority().caFile });
    await expect(ping()).rejects.toMatchObject(refusal("not signed by the configured CA"));
  });

  test("refuses an expired certificate", async () => {
    const { ping } = connect(ours, await presenting("server.dc1.consul", { days: [-2, -1] }));
    await expect(ping()).rejects.toMatchObject(refusal("the server's certificate, or its CA, has expired"));
  });

  test("refuses another datacenter's server", async () => {
    const { ping } = connect(ours, await presenting("server.dc2.consul"));
    await expect(ping()).rejects.toMatchObject(
      refusal("another datacenter.*server.dc2.consul, not server.dc1.consul"),
    );
  });

  test("refuses a client's certificate from a server, unless verify_server_hostname is false", async () => {
    const host = await presenting("client.dc1.consul");
    await expect(connect(ours, host).ping()).rejects.toMatchObject(
      refusal("presented a client's certificate.*verify_server_hostname = false"),
    );
    expect(await connect({ ...ours, verifyServerHostname: false }, host).ping()).toEqual({});
  });

  test("never falls back to plaintext", async () => {
    const plain = await startServer({ ready: false });
    // Once elected, a newer server falls back on a certificate from its own internal CA.
    const why = /(may have no certificate|not signed by the configured CA).*verify_outgoing = false/;
    await expect(connect(ours, plain.ip).ping()).rejects.toMatchObject(refusal(why));
    expect(await connect({ ...ours, verifyOutgoing: false }, plain.ip).ping()).toEqual({});
    expect(await connect(undefined, plain.ip).ping()).toEqual({});
  });

  test("says that a server may want TLS when it hangs up on plaintext", async () => {
    await expect(connect(undefined).ping()).rejects.toThrow("the server may require TLS");
  });

  test.each([
    ["requires a client certificate", { certFile: undefined, keyFile: undefined }],
    ["our certificate, which expired on", authority.issue("client.dc1.consul", { days: [-2, -1] })],
    ["not signed by a CA that the server trusts", new Authority().issue("client.dc1.consul")],
  ])("says why the server refuses us: %s", async (why, pair) => {
    await expect(connect({ ...ours, ...pair }).ping()).rejects.toMatchObject(refusal(why));
  });

  test("a reload takes effect on the next call, and a call in flight finishes", async () => {
    const { client, tls, ping } = connect(ours);
    await ping();
    const inFlight = ping();
    tls.reload({ ...ours, caFile: new Authority().caFile });
    await expect(ping()).rejects.toMatchObject(refusal("not signed by the configured CA"));
    expect(await inFlight).toEqual({});
    tls.reload(ours);
    expect(await ping()).toEqual({});
    expect(client.stats().connections).toBe(1);
  });

  test("a TLS connection that is swallowed is reset, and the next one works", async () => {
    const host = newIp();
    const proxy = await startTcpProxy({ host, port: 8300 }, { host: consul.ip, port: 8300 });
    const { client, ping } = connect(ours, host);
    await ping();
    proxy.swallowing = true;
    await expect(client.call("Status.Ping", {}, { retry: false })).rejects.toThrow("no answer for");
    proxy.swallowing = false;
    expect(await ping()).toEqual({});
  });
});

describe("auto_encrypt", () => {
  const HOUR_MS = 3_600_000;
  const settings = {
    caFile: authority.caFile,
    autoEncrypt: { dnsSans: ["web.example"], ipSans: ["10.200.0.1"] },
  };

  /** Only the renewal runs on a virtual clock. */
  function start(tlsSettings: TlsSettings = settings, host = consul.ip) {
    const { client, tls, ping } = connect(tlsSettings, host);
    const context = manualContext();
    const auto = new AutoEncrypt(context, { credentials: tls, rpc: client, token: () => undefined });
    defer(() => auto.close());
    return { ...context, auto, client, tls, ping, certificate: () => new X509Certificate(tls.certificate!) };
  }

  test("gets a certificate that the server accepts, and the first call waits for it", async () => {
    const { ping, certificate, auto, clock } = start();
    expect(await ping()).toEqual({});
    const names = certificate().subjectAltName!;
    expect(names.match(/URI:[^,]*/g)).toEqual([
      expect.stringMatching(/\/agent\/client\/dc\/dc1\/id\/web-1$/),
    ]);
    expect(names).toMatch(/DNS:web\.example.*IP Address:10\.200\.0\.1/);
    auto.close();
    await eventually(() => expect(clock.pending).toBe(0));
  });

  test("sends nothing to a server that the CA does not vouch for", async () => {
    const { ping } = start({ ...settings, caFile: new Authority().caFile });
    await expect(ping()).rejects.toMatchObject(
      refusal("no certificate yet: .*not signed by the configured CA"),
    );
  });

  test("renews between 60% and 90% of the certificate's 72 hours", async () => {
    const { ping, clock, certificate, counters } = start();
    await ping();
    const first = certificate();
    await clock.advanceAsync(0.59 * 72 * HOUR_MS);
    await ping();
    expect(counters.get("auto_encrypt_certificates")).toBe(1);
    clock.advance(0.32 * 72 * HOUR_MS);
    await eventually(() => !certificate().publicKey.equals(first.publicKey));
    expect(await ping()).toEqual({});
  });

  test("renews after the CA rotates", async () => {
    const { ping, clock, certificate } = start();
    await ping();
    const { Provider, Config } = await consul.http.get("/v1/connect/ca/configuration");
    await consul.http.put("/v1/connect/ca/configuration", {
      Provider,
      Config: { ...Config, PrivateKey: readFileSync(authority.issue("any").keyFile, "utf8") },
    });
    const { Roots } = await consul.http.get("/v1/connect/ca/roots");
    expect(Roots).toHaveLength(2);
    const root = new X509Certificate(Roots.find((each) => each.Active).RootCert);
    expect(certificate().verify(root.publicKey)).toBe(false);
    await eventually(() => {
      clock.advance(ROTATION_SPREAD_MS / 10);
      return certificate().verify(root.publicKey);
    });
    expect(await ping()).toEqual({});
  });

  test("gets a new certificate when the servers are replaced by ones that do not know ours", async () => {
    const auto = { auto_encrypt: { allow_tls: true }, connect: { enabled: true } };
    const { ping, clock, client } = start();
    const [other] = await Promise.all([
      startServer({ config: { ...authority.serverConfig(), ...auto } }),
      ping(),
    ]);
    client.setServers([{ name: other.name, host: other.ip, port: 8300, useTls: true }]);
    await consul.kill();
    await eventually(() => {
      clock.advance(1_000);
      return ping();
    });
    expect(client.servers()).toMatchObject([{ name: other.name, lastError: undefined }]);
  });
});
