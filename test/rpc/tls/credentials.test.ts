import { copyFileSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { TlsCredentials } from "../../../src/rpc/tls/credentials.js";
import { readTlsFiles } from "../../../src/rpc/tls/files.js";
import { alternativeNames, createSigningRequest } from "../../../src/rpc/tls/signing-request.js";
import { fileOf } from "../../config/samples.js";
import { manualContext } from "../../support/context.js";
import { tempDir } from "../../support/temp.js";
import { Authority } from "./authority.js";

const identity = { datacenter: "dc1", domain: "consul", node: "web-1" };
const authority = new Authority();
const { caFile } = authority;
const pair = authority.issue("client.dc1.consul");
const server = (useTls: boolean) => ({ name: "server", host: "192.0.2.1", port: 8300, useTls });
const read = (path: string) => readFileSync(path, "utf8");

const fileWith = (content: string | Buffer) => fileOf("file.pem", content);

function load(settings) {
  const context = manualContext();
  context.clock.wallOffsetMs = Date.now();
  return { ...context, credentials: new TlsCredentials(context, settings, identity) };
}

test.each([
  [{ verifyOutgoing: true }, "needs ca_file or ca_path"],
  [{ autoEncrypt: {} }, "auto_encrypt needs ca_file or ca_path"],
  [{ caFile: "/nowhere/ca.pem" }, "cannot read ca_file /nowhere/ca.pem: ENOENT"],
  [{ caFile: tempDir() }, "it is not a file"],
  [{ caFile: pair.keyFile }, "holds no PEM certificate"],
  [{ caFile: fileWith(read(caFile).replace(/\n.{64}/, "")) }, "holds a damaged certificate"],
  [{ caFile: fileWith(Buffer.alloc(2 ** 20 + 1)) }, "it is over 1048576 bytes"],
  [{ caPath: tempDir() }, "holds no PEM certificate"],
  [{ certFile: pair.certFile }, "cert_file and key_file go together"],
  [{ ...pair, keyFile: pair.certFile }, "holds no PEM private key"],
  [{ ...pair, keyFile: authority.issue("other").keyFile }, "is not the key of cert_file"],
  [{ ...pair, keyFile: fileWith("-----BEGIN ENCRYPTED PRIVATE KEY-----") }, "needs a passphrase"],
  [{ ...pair, keyFile: read(pair.keyFile) }, /^key_file takes a path, and was given PEM text$/],
])("bad settings are refused with their cause (%#)", (settings, message) => {
  expect(() => load(settings)).toThrow(message);
});

test("files with a BOM, CRLF or UTF-16 load like clean ones", () => {
  const asWindows = (path: string) => `\uFEFF${read(path).replaceAll("\n", "\r\n")}`;
  const { credentials } = load({
    caFile: fileWith(asWindows(caFile)),
    certFile: fileWith(Buffer.from(asWindows(pair.certFile), "utf16le")),
    keyFile: fileWith(asWindows(pair.keyFile)),
  });
  expect(credentials.certificate!.replaceAll("\r", "")).toBe(read(pair.certFile).trim());
});

test.each(["\r", "\n    ", " \n\n"])("files with %j between their lines load like clean ones", (between) => {
  const saved = (path: string) => fileWith(read(path).replaceAll("\n", between));
  const { credentials } = load({
    caFile: saved(caFile),
    certFile: saved(pair.certFile),
    keyFile: saved(pair.keyFile),
  });
  expect(credentials.certificate).toBe(read(pair.certFile).trim());
  expect(credentials.forChecks().secureContext).toBeDefined();
});

test("ca_path takes a mounted secret, with its links, folders and other files", () => {
  const caPath = tempDir();
  mkdirSync(join(caPath, "..2026"));
  copyFileSync(caFile, join(caPath, "..2026", "ca.pem"));
  copyFileSync(new Authority().caFile, join(caPath, "next.crt"));
  symlinkSync("..2026/ca.pem", join(caPath, "ca.pem"));
  symlinkSync("gone", join(caPath, "dangling"));
  writeFileSync(join(caPath, "README"), "our CAs");
  expect(readTlsFiles({ caPath }).authorities).toHaveLength(2);
});

test.each([
  { settings: { caFile }, useTls: false, secured: true },
  { settings: { caFile, verifyServerHostname: false }, useTls: false, secured: true },
  { settings: { caFile, verifyOutgoing: false }, useTls: false, secured: false },
  { settings: { caFile, verifyOutgoing: false }, useTls: true, secured: true },
  { settings: { caFile, verifyOutgoing: false, verifyServerHostname: true }, useTls: false, secured: true },
  { settings: pair, useTls: true, secured: false },
  { settings: { caFile, verifyOutgoing: true }, useTls: false, secured: true },
  { settings: { caFile, verifyServerHostname: true }, useTls: false, secured: true },
  { settings: { caFile, autoEncrypt: {} }, useTls: false, secured: true },
])("a server's tag can turn TLS on, and never off (%#)", ({ settings, useTls, secured }) => {
  expect(load(settings).credentials.securerFor(server(useTls)) !== undefined).toBe(secured);
});

test.each([
  [{}, true],
  [{ verifyOutgoing: true }, true],
  [{ verifyOutgoing: false, autoEncrypt: {} }, true],
  [{ verifyOutgoing: false }, false],
  [{ verifyServerHostname: false }, false],
])("with a CA and %j, verifying the server's name is %s", (settings, verifies) => {
  expect(load({ caFile, ...settings }).credentials.verifiesServerName).toBe(verifies);
});

test("an expired certificate of our own is named at the start", () => {
  const { log } = load(authority.issue("client.dc1.consul", { days: [-2, -1] }));
  expect(log.lines).toMatchObject([{ level: "warn", message: expect.stringContaining("expired on") }]);
});

describe("reloading", () => {
  test("that fails, or finds nothing new, changes nothing", () => {
    const { credentials } = load({ caFile, ...pair });
    let changes = 0;
    credentials.changed.on(() => changes++);
    credentials.reload({ caFile, ...pair });
    expect(() => credentials.reload({ caFile: "/nowhere" })).toThrow("ENOENT");
    expect(() => credentials.reload({ caFile, autoEncrypt: {} })).toThrow("needs a restart");
    expect([changes, credentials.certificate]).toEqual([0, read(pair.certFile).trim()]);
  });
});

describe("a signing request", () => {
  test.each([
    ["web-1", "web-1"],
    ["a/b?c#d é", "a%2Fb%3Fc%23d%20%C3%A9"],
  ])("for node %j holds exactly one URI", (node, escaped) => {
    const { csr } = createSigningRequest({ ...identity, node }, {});
    const bytes = Buffer.from(csr.replace(/-----.*/g, ""), "base64");
    const uri = Buffer.from(`spiffe://unknown/agent/client/dc/dc1/id/${escaped}`);
    expect(bytes.includes(Buffer.concat([Buffer.of(0x86, uri.length), uri]))).toBe(true);
    expect(bytes.toString("latin1").match(/spiffe:/g)).toHaveLength(1);
  });

  test("takes no name that a certificate cannot hold", () => {
    expect(() => alternativeNames(identity, { dnsSans: ["two words"] })).toThrow("is not a DNS name");
    expect(() => alternativeNames(identity, { ipSans: ["10.0.0"] })).toThrow("is not an IP address");
  });
});
