import { expect, test } from "vitest";
import { fileOf, sample } from "../config/samples.js";
import { runCli, runConsul } from "../support/index.js";

const BASE = { data_dir: "/var/lib/consul", bind_addr: "127.0.0.1" };

test.concurrent.each([
  ["a.json", sample("json"), true],
  ["a.hcl", sample("hcl"), true],
  ["a.hcl", '"Node_Name" = "${HOST}", datacenter = "a" ports = { http = 0x2134 } /* x */', true],
  ["a.json", '{"ports": [{"http": 1}], "service": {"name": "a", "tags": null}}', true],
  ["a.json", '{"datacenter": "a",}', false],
  ["a.hcl", 'retry_jion = ["a"]', false],
  ["a.hcl", 'ports { http = "8500" }', false],
  ["a.hcl", 'encrypt = "not base64"', false],
  ["a.hcl", 'datacenter = "east coast"', false],
  ["a.hcl", 'node_meta { "consul-x" = "a" }', false],
  ["a.hcl", 'service { name = "a" enableTagOverride = true }', false],
])("tsagent validate and consul validate agree on sample %#", async (name, text, isValid) => {
  const paths = [fileOf("base.json", BASE), fileOf(name, text)];
  const [ours, theirs] = await Promise.all([
    runCli(["validate", ...paths]),
    runConsul(["validate", ...paths]),
  ]);
  expect([ours.code, theirs.code], ours.output + theirs.output).toEqual(isValid ? [0, 0] : [1, 1]);
  expect(isValid ? ours.stdout : ours.stderr).toMatch(
    isValid ? /Configuration is valid!\n$/ : /^tsagent: .+\n$/,
  );
});

test.concurrent.each([
  ["response_headers", { "X-Team": "a\nb" }],
  ["allow_write_http_from", ["10.0.0.0/40"]],
])("tsagent validate refuses a bad http_config.%s, as starting would", async (key, value) => {
  const { code, stderr } = await runCli(["validate", fileOf("a.json", { http_config: { [key]: value } })]);
  expect(code).toBe(1);
  expect(stderr).toContain(`http_config.${key}`);
});
