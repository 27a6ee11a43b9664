// AWS's SDK runs only here: on a host with no route out, and with every endpoint pointed at a mock on its loopback.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { run } from "../../scripts/lib/child.js";
import { ROOT } from "../../scripts/lib/paths.js";
import { runCli, spawnTsagent } from "../support/cli.js";
import { startServer } from "../support/consul.js";
import { Network } from "../support/network.js";
import { runProcess, spawnProcess } from "../support/process.js";
import { tempDir } from "../support/temp.js";

const MOCK = "http://127.0.0.1:4566";
const BY_TAG = 'provider=aws tag_key=role tag_value="consul & co"';

function fileWith(text: string) {
  const path = join(tempDir(), "file");
  writeFileSync(path, text);
  return path;
}

async function startCloud() {
  const [serverHost, host] = await (await Network.create()).addHosts(2);
  expect(await run("ip", ["-netns", host.namespace, "route", "show", "default"])).toBe("");
  const mock = spawnProcess(
    process.execPath,
    [join(import.meta.dirname, "aws-mock.cjs"), "4566", serverHost.ip],
    { host },
  );
  const [server] = await Promise.all([startServer({ host: serverHost }), mock.waitForOutput("listening")]);
  const inherited = Object.keys(process.env).filter((name) => /^(AWS|ECS)_/.test(name));
  const env = {
    ...Object.fromEntries(inherited.map((name) => [name, undefined])),
    HOME: tempDir(),
    AWS_ENDPOINT_URL: MOCK,
    AWS_ENDPOINT_URL_EC2: MOCK,
    AWS_ENDPOINT_URL_ECS: MOCK,
    AWS_ENDPOINT_URL_STS: MOCK,
    AWS_EC2_METADATA_SERVICE_ENDPOINT: MOCK,
  };
  const calls = () =>
    mock.output.split("\n").flatMap((line) => (line.startsWith("{") ? [JSON.parse(line)] : []));

  /** Runs an agent until its log matches, and gives the signed calls that it made. */
  let runs = 0;
  async function joinBy(entry: string, added: object, logged: string | RegExp = "joined the pool") {
    const before = calls().length;
    const name = `agent-${++runs}`;
    const args = ["--log-level", "debug"];
    const agent = spawnTsagent({ join: [entry], host, name, args, env: { ...env, ...added } });
    await agent.process.waitForOutput(logged);
    const reports = await Promise.all(
      ["agent/self", "tsagent/status"].map((path) => agent.http.get(`/v1/${path}`)),
    );
    agent.process.process.kill("SIGTERM");
    await agent.process.exited;
    expect(agent.process.output + JSON.stringify(reports)).not.toContain("s3cr3t");
    return calls().slice(before);
  }
  return { server, host, env, joinBy };
}

test.concurrent("joins by an EC2 or ECS tag, with each source of credentials and of the region", async () => {
  const { joinBy } = await startCloud();
  const keys = { AWS_ACCESS_KEY_ID: "env", AWS_SECRET_ACCESS_KEY: "s3cr3t-env" };
  const profile = fileWith("[ops]\naws_access_key_id = profile\naws_secret_access_key = s3cr3t-profile\n");
  const webIdentity = {
    AWS_WEB_IDENTITY_TOKEN_FILE: fileWith("a.web.identity"),
    AWS_ROLE_ARN: "arn:aws:iam::000000000000:role/web",
  };
  const cases = [
    [
      "region=us-west-2 access_key_id=given secret_access_key=s3cr3t-given",
      keys,
      { key: "given", region: "us-west-2" },
    ],
    ["", { ...keys, AWS_REGION: "us-east-2" }, { key: "env", region: "us-east-2" }],
    ["", { AWS_SHARED_CREDENTIALS_FILE: profile, AWS_PROFILE: "ops" }, { key: "profile" }],
    ["", webIdentity, { key: "web", token: "s3cr3t-session-web" }],
    ["", {}, { key: "instance", token: "s3cr3t-session-instance", region: "eu-north-1" }],
  ] as const;
  for (const [more, env, signer] of cases) {
    const page = { action: "DescribeInstances", service: "ec2", ...signer };
    expect(await joinBy(`${BY_TAG} ${more}`, env)).toMatchObject([page, page]);
  }

  const container = {
    AWS_CONTAINER_CREDENTIALS_FULL_URI: `${MOCK}/container/credentials`,
    ECS_CONTAINER_METADATA_URI_V4: `${MOCK}/container`,
  };
  const everywhere = await joinBy(`${BY_TAG} service=ecs`, container);
  expect(everywhere.map(({ action }) => action).join(" ")).toBe(
    "ListClusters ListTasks ListClusters ListTasks DescribeTasks",
  );
  expect(everywhere[0]).toMatchObject({ key: "container", service: "ecs", region: "ap-south-1" });
  const [listing] = await joinBy(`${BY_TAG} service=ecs ecs_cluster=main ecs_family=consul`, container);
  expect(JSON.parse(listing.body)).toEqual({ cluster: "main", family: "consul", desiredStatus: "RUNNING" });
});

test.concurrent("says why a lookup failed, and never a secret", async () => {
  const { joinBy, host, env } = await startCloud();
  const wrongKeys = "access_key_id=a secret_access_key=s3cr3t-b session_token=s3cr3t-c";
  await joinBy(`${BY_TAG} ${wrongKeys}`, {}, "ec2:DescribeInstances failed with AuthFailure (HTTP 403)");
  await joinBy("provider=aws tag_key=role tag_value=none", {}, /no running instance .*role=none/);
  await joinBy(`${BY_TAG} endpoint=http://127.0.0.1:4567`, {}, "cannot reach 127.0.0.1:4567: ECONNREFUSED");
  await joinBy(`${BY_TAG} region=us-east-1`, { AWS_EC2_METADATA_DISABLED: "true" }, "no credentials from");
  await joinBy(`${BY_TAG} addr_type=public_v4`, {}, "cannot connect to 127.0.0.77:8301");
  await joinBy(`${BY_TAG} addr_type=public_v6`, {}, "cannot connect to [::1]:8301");

  const { stdout } = await runCli(["doctor", `${BY_TAG} ${wrongKeys}`], { host, env });
  expect(stdout).toMatch(/FAULT +resolve .*AuthFailure/);
  expect(stdout).not.toContain("s3cr3t");
});

test.concurrent("the library joins by a tag, and the command by a program's output", async () => {
  const { joinBy, server, host, env } = await startCloud();
  const program = `
    import { startAgent } from "tsagent";
    import { aws } from "tsagent/aws";
    const agent = await startAgent({ node: "embedded", join: process.argv[1], aws });
    await agent.joined({ signal: AbortSignal.timeout(20_000) }).catch(async () => console.log(await agent.status()));
    await agent.leave();`;
  const options = { host, env, cwd: ROOT };
  const result = await runProcess(process.execPath, ["--input-type=module", "-e", program, BY_TAG], options);
  expect(result).toMatchObject({ stdout: "", stderr: "", code: 0 });
  expect(server.log).toContain("EventMemberJoin: embedded");

  expect(await joinBy(`exec=echo 127.0.0.99 ${server.ip}`, {})).toEqual([]);
});
