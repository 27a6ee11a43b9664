import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tempDir } from "../support/index.js";
import { fileOf, SecuredCluster } from "./secured-cluster.js";
import { registration, runTemplate } from "./template-command.js";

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
