import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { copyFileSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { Tokens } from "../../src/acl/tokens.js";
import { CredentialFiles } from "../../src/agent/credential-files.js";
import { TlsCredentials } from "../../src/rpc/tls/credentials.js";
import { fileOf, KEY, OTHER_KEY } from "../config/samples.js";
import { Authority } from "../rpc/tls/authority.js";
import { manualContext } from "../support/context.js";
import { SecretVolume } from "../support/secret-volume.js";
import { tempDir } from "../support/temp.js";

const [FIRST, SECOND] = [randomUUID(), randomUUID()];

function follow(options) {
  const context = manualContext();
  const tokens = new Tokens(options.acl?.tokens);
  const tls =
    options.tls &&
    new TlsCredentials(context, options.tls, { datacenter: "dc1", domain: "consul", node: "a" });
  const changeKeys = vi.fn();
  const files = new CredentialFiles(context, { tokens, tls, membership: { changeKeys } }, options);
  const problems = [];
  files.problems.on(({ message }) => problems.push(message));
  files.configure(options);
  const wait = async (seconds = 3) => {
    for (let second = 0; second < seconds; second++) {
      context.clock.advance(1_000);
      await new Promise(setImmediate);
    }
  };
  return { ...context, files, tokens, tls, changeKeys, problems, wait };
}

const tokenIn = (path: string) => ({
  acl: { tokens: { default: FIRST }, tokenFiles: { default: { path, value: FIRST } } },
});

test("a token is read when Kubernetes swaps its link, and tokens that were set at run time stay", async () => {
  const volume = new SecretVolume({ token: FIRST });
  const { tokens, wait, log, files, clock } = follow(tokenIn(volume.path("token")));
  await tokens.set("agent", "by-hand");
  volume.update({ token: `${SECOND}\n` });
  await wait(2);
  expect([tokens.get("default"), tokens.get("agent")]).toEqual([SECOND, "by-hand"]);

  await tokens.set("default", "also-by-hand");
  volume.update({ token: FIRST });
  await wait();
  expect(tokens.get("default")).toBe("also-by-hand");
  expect(JSON.stringify(log.lines)).not.toContain(SECOND);
  files.close();
  expect(clock.pending).toBe(0);
});

test.each([
  ["missing", (path) => rmSync(path), "there is no such file"],
  ["empty", (path) => writeFileSync(path, ""), "the file is empty"],
  ["half written", (path) => writeFileSync(path, SECOND.slice(0, 20)), "only the start of a token"],
])(
  "a token file that is %s keeps the old token, is reported once, and is read when mended",
  async (_, harm, reason) => {
    const path = fileOf("token", FIRST);
    const { tokens, wait, problems, log } = follow(tokenIn(path));
    harm(path);
    await wait(6);
    expect(tokens.get("default")).toBe(FIRST);
    expect(problems).toEqual([expect.stringContaining(reason)]);
    expect(log.lines).toMatchObject([{ level: "warn", message: "keeping the default token in use" }]);
    writeFileSync(path, SECOND);
    await wait();
    expect(tokens.get("default")).toBe(SECOND);
  },
);

test("a token that changed after the front end read it is taken at once", () => {
  expect(follow(tokenIn(fileOf("token", SECOND))).tokens.get("default")).toBe(SECOND);
});

test("a pipe is not read again", () => {
  const path = join(tempDir(), "pipe");
  execFileSync("mkfifo", [path]);
  expect(follow(tokenIn(path)).clock.pending).toBe(0);
});

test("a certificate is taken only once its key has been replaced too", async () => {
  const authority = new Authority();
  const [own, next] = [authority.issue("client"), authority.issue("client")];
  const { tls, wait, problems } = follow({ tls: { caFile: authority.caFile, ...own } });
  const before = tls.certificate;
  copyFileSync(next.certFile, own.certFile);
  await wait(5);
  expect(tls.certificate).toBe(before);
  expect(problems).toEqual([expect.stringContaining("is not the key of")]);
  copyFileSync(next.keyFile, own.keyFile);
  await wait();
  expect(tls.certificate).toBe(readFileSync(next.certFile, "utf8").trim());
});

test("of a key file, only what changed is applied, and nothing if any key is bad", async () => {
  const path = fileOf("keys", KEY);
  const { changeKeys, wait, problems } = follow({ encrypt: [KEY], encryptFile: { path, value: [KEY] } });
  for (const content of [`${OTHER_KEY}\n${KEY.slice(0, 9)}`, `${OTHER_KEY}\n${KEY}`, OTHER_KEY]) {
    writeFileSync(path, content);
    await wait();
  }
  expect(problems).toEqual([expect.stringContaining("not base64")]);
  expect(changeKeys.mock.calls.flat()).toEqual([
    { install: [OTHER_KEY], remove: [] },
    { install: [], remove: [KEY] },
  ]);
});
