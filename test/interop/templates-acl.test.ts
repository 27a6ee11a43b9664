import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { eventually, tempDir } from "../support/index.js";
import { fileOf, SecuredCluster } from "./secured-cluster.js";
import { registration, runTemplate } from "./template-command.js";

const ANONYMOUS_ID = "00000000-0000-0000-0000-000000000002";
const read = (resource: string, name: string) => `${resource} "${name}" { policy = "read" }`;

test("an answer that ACLs have emptied is never rendered or handled, at the start or later", async () => {
  const cluster = await SecuredCluster.start();
  await cluster.server.http.put("/v1/catalog/register", registration("api", 1));
  const [blind, sighted] = await Promise.all([
    cluster.token(read("node_prefix", "")),
    cluster.token(read("node_prefix", ""), read("service", "api")),
  ]);
  const acl = { enabled: true, tokens: { agent: cluster.rootToken, default: blind } };
  const config = fileOf({ ...cluster.clientConfig(), acl });
  const runs = join(tempDir(), "runs");
  const flags = ["--config-file", config, "--watch", "api", "--on-change", `cat >> ${runs}`];
  const agent = runTemplate(cluster.server, '{{ services["api"].size }}', flags);
  const keyed = runTemplate(cluster.server, '{{ kv["secret"] | default: "none" }}', [
    "--config-file",
    config,
  ]);
  const useToken = (Token: string) =>
    agent.http.put("/v1/agent/token/default", { Token }, { token: cluster.rootToken });

  await agent.process.waitForOutput(/has to wait.*out\.conf.*ACLs hide everything/);
  await useToken(sighted);
  await agent.hasSeen("start 1");
  await useToken(blind);
  await agent.process.waitForOutput(/the command is running[^]*has to wait.*--watch api: ACLs hide/);
  await keyed.process.waitForOutput(/has to wait.*secret.*Permission denied/i);
  expect(keyed.seen()).toEqual([]);
  expect(agent.text()).toBe("1");
  expect(JSON.parse(readFileSync(runs, "utf8"))).toHaveLength(1);
});

describe.concurrent.each(["a token", "the anonymous token"])("with %s", (whose) => {
  const API = '{{ services["api"].size }}';
  const KEYS = '{{ kv_prefix["app/"].size }}';

  /** A template that is rendered with these rules, which `setRules` replaces. */
  async function renderWith(template: string, ...rules: string[]) {
    const cluster = await SecuredCluster.start();
    const { http } = cluster.server;
    await http.put("/v1/catalog/register", registration("api", 1));
    await http.put("/v1/kv/app/public/a", "1");
    const policy = await http.put("/v1/acl/policy", { Name: "reader", Rules: rules.join("\n") });
    const path = whose === "a token" ? "/v1/acl/token" : `/v1/acl/token/${ANONYMOUS_ID}`;
    const { SecretID } = await http.put(path, { Policies: [{ ID: policy.ID }] });
    const tokens = { agent: cluster.rootToken, ...(whose === "a token" && { default: SecretID }) };
    const config = fileOf({ ...cluster.clientConfig(), acl: { enabled: true, tokens } });
    const setRules = (...next: string[]) =>
      http.put(`/v1/acl/policy/${policy.ID}`, { Name: "reader", Rules: next.join("\n") });
    return { http, setRules, agent: runTemplate(cluster.server, template, ["--config-file", config]) };
  }

  test.each([
    { template: API, rule: read("node_prefix", "") },
    { template: KEYS, rule: read("key_prefix", "app/") },
  ])("the command waits for $rule", async ({ template, rule }) => {
    const { agent } = await renderWith(template, read("service", "api"), read("node", "other"));
    await agent.process.waitForOutput(/has to wait.*ACLs hide everything/);
    expect(agent.process.stderr.replaceAll("\\", "")).toContain(rule);
    expect(agent.seen()).toEqual([]);
  });

  test("the files stay when the rules for nodes and keys are taken away", async () => {
    const rules = [read("service", "api"), read("node_prefix", ""), read("key_prefix", "app/")];
    const { http, setRules, agent } = await renderWith(`${API} ${KEYS}`, ...rules);
    await agent.hasSeen("start 1 1");
    await setRules(rules[0]);
    await http.put("/v1/catalog/register", registration("api", 2));
    await http.put("/v1/kv/app/public/b", "1");
    for (const subject of ["service", "key_prefix"])
      await agent.process.waitForOutput(new RegExp(`ACLs hide everything under ${subject}`));
    await agent.process.waitForOutput(/the command is running[^]*has to wait/);
    expect(agent.text()).toBe("1 1");
  });

  test("rules for only some nodes and keys still show that the last has gone", async () => {
    const rules = [read("service", "api"), read("node", "external"), read("key_prefix", "app/public/")];
    const { http, agent } = await renderWith(`${API} ${KEYS}`, ...rules);
    await agent.hasSeen("start 1 1");
    await http.put("/v1/catalog/deregister", { Node: "external" });
    await http.request("DELETE", "/v1/kv/app/public/a");
    await eventually(() => expect(agent.text()).toBe("0 0"));
  });
});
