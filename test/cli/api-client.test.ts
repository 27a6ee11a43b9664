import { createServer } from "node:http";
import { join } from "node:path";
import { expect, test } from "vitest";
import { serve } from "../checks/targets.js";
import { Authority } from "../rpc/tls/authority.js";
import { fileOf } from "../config/samples.js";
import { defer } from "../support/cleanup.js";
import { runCli } from "../support/cli.js";
import { tempDir } from "../support/temp.js";

/** Runs a command against a stand-in for the agent, and gives the headers that it sent. */
async function ask(args: string[], env = {}, [status, body] = [200, ""]) {
  const socket = join(tempDir(), "api.sock");
  let headers;
  const server = createServer((request, reply) => {
    headers = request.headers;
    reply.writeHead(status).end(body);
  });
  await new Promise((resolve) => server.listen(socket, resolve));
  defer(() => server.close());
  const exit = await runCli(args, { env: { CONSUL_HTTP_ADDR: `unix://${socket}`, ...env } });
  return { ...exit, headers };
}

test.concurrent.each([
  ["variable", [], false],
  ["file", [], true],
  ["flag", ["-token=flag"], true],
])("the token comes from the %s", async (expected, flags, withFile) => {
  const env = {
    CONSUL_HTTP_TOKEN: "variable",
    CONSUL_HTTP_TOKEN_FILE: withFile ? fileOf("token", "file\r\n") : "",
  };
  expect(await ask(["leave", ...flags], env)).toMatchObject({
    code: 0,
    headers: { "x-consul-token": expected },
  });
});

test.concurrent.each([
  [[403, "Permission denied"], "answered 403: Permission denied. Give --token or CONSUL_HTTP_TOKEN"],
  [[500, "two\nlines"], "answered 500: two\\u000alines"],
  [[200, "<html>"], "did not answer with what was asked for"],
  [[200, ""], "did not answer with what was asked for"],
])("the answer %j is explained", async (answer, explanation) => {
  expect(await ask(["members"], {}, answer)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(explanation),
  });
});

test.each([
  ["", {}, []],
  ["", { CONSUL_HTTP_SSL: "false" }, ["secret"]],
  ["http://", {}, ["secret"]],
])("with a CA, the scheme %j and %j, the tokens sent in plaintext are %j", async (scheme, env, sent) => {
  const tokens: unknown[] = [];
  const server = createServer((request, reply) => {
    tokens.push(request.headers["x-consul-token"]);
    reply.end();
  });
  const flags = ["--http-addr", scheme + (await serve(server)), "--ca-file", new Authority().caFile];
  const { stderr } = await runCli(["leave", "--token", "secret", ...flags], { env });
  expect(tokens).toEqual(sent);
  expect(stderr.includes("CONSUL_HTTP_SSL=false")).toBe(sent.length === 0);
});
