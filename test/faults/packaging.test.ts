// Installs the package as users do, far from this checkout, and has it do its main job. It needs an npm registry.
import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { build } from "esbuild";
import { beforeAll, describe, expect, test } from "vitest";
import { run } from "../../scripts/lib/child.js";
import { ROOT } from "../../scripts/lib/paths.js";
import { fetchRelease } from "../../scripts/lib/peers.js";
import { condaForge } from "../../scripts/peers/conda.js";
import {
  type Consul,
  nameAt,
  newIp,
  runProcess,
  spawnProcess,
  startServer,
  tempDir,
} from "../support/index.js";
import { hasLeft, stopsCleanly } from "../support/scenario.js";

const NEWEST_LTS = "26";
const INSTALL_TIMEOUT_MS = 8 * 60_000;

const MAIN_JOB = `
async function main(options) {
  const agent = await startAgent(options);
  process.once("SIGTERM", () => agent.leave());
  const service = await agent.register({ name: options.node, port: 8080, check: { ttl: "1h" } });
  await service.pass("ready");
  await service.synced();
  const mistake = await agent.register({ name: "script", check: { args: ["true"], interval: "1s" } }).catch((error) => error);
  console.log((await agent.discover(options.node)).length, mistake instanceof TsagentError);
}
main(JSON.parse(process.argv[2]));
`;

const TYPED_APP = `
import { get } from "node:http";
import { type Agent, type ErrorCode, type Instance, startAgent, TsagentError } from "tsagent";
import { startCluster } from "tsagent/testing";

export const startInTests = async (): Promise<typeof startAgent> => (await startCluster()).startAgent;

export async function main(): Promise<Instance[]> {
  const agent: Agent = await startAgent({ join: ["consul.internal"], logger: console });
  await agent.register({ name: "web", check: { interval: "5s", run: async (signal) => !signal.aborted } });
  agent.on("problem", (problem): ErrorCode | false => problem instanceof TsagentError && problem.code);
  for await (const { entry, stale } of agent.kv.watch("key")) console.log(entry?.value.length, stale);
  get("http://web.service.consul", { lookup: agent.lookup });
  // @ts-expect-error: a port is a number.
  await agent.register({ name: "web", port: "80" });
  return agent.discover("db");
}
// @ts-expect-error: nothing internal is declared.
import { messageOf } from "tsagent";
`;

const npm = (cwd: string, ...args: string[]) =>
  run("npm", [...args, "--no-audit", "--no-fund", "--prefer-offline"], { cwd });

/** A repository with this checkout's sources, and nothing built or installed. */
async function freshCopy() {
  const copy = tempDir();
  const left = [".git", ".cache", "node_modules", "dist"];
  cpSync(ROOT, copy, { recursive: true, filter: (path) => !left.includes(relative(ROOT, path)) });
  const settings = ["user.name=tsagent", "user.email=tsagent@localhost", "commit.gpgsign=false"];
  const git = (...args: string[]) =>
    run("git", [...settings.flatMap((each) => ["-c", each]), ...args], { cwd: copy });
  await git("init");
  await git("add", "--all");
  await git("commit", "--message=Copy");
  return copy;
}

async function projectWith(source: string) {
  const project = tempDir();
  const files = {
    "package.json": "{}",
    "app.mjs": `import { startAgent, TsagentError } from "tsagent";${MAIN_JOB}`,
    "app.cjs": `const { startAgent, TsagentError } = require("tsagent");${MAIN_JOB}`,
    "typed.mts": TYPED_APP,
    "typed.cts": TYPED_APP,
  };
  for (const [name, content] of Object.entries(files)) writeFileSync(join(project, name), content);
  await npm(project, "install", "--omit=dev", source);
  return project;
}

let server: Consul;
let copy: string;
let tarball: string;
let project: string;

beforeAll(async () => {
  copy = await freshCopy();
  tarball = join(copy, (await npm(copy, "pack", "--silent")).trim());
  project = await projectWith(tarball);
  server = await startServer();
}, INSTALL_TIMEOUT_MS);

async function appDoesItsJob(app: string, { node = process.execPath, ...more } = {}) {
  const bind = newIp();
  const options = { join: server.address, bind, node: nameAt("installed", bind), ...more };
  const running = spawnProcess(node, [app, JSON.stringify(options)], { cwd: tempDir() });
  await running.waitForOutput("\n");
  expect(await server.passing(options.node), running.output).toEqual([options.node]);
  await stopsCleanly(running);
  expect(running.output).toBe("1 true\n");
  await hasLeft(server, options.node);
}

async function commandDoesItsJob(...[command, ...args]: string[]) {
  const ip = newIp();
  const name = nameAt("installed", ip);
  const flags = ["--node", name, "--bind", ip, "--client", ip, "--service", `${name}:8080`];
  const running = spawnProcess(command, [...args, "join", server.address, ...flags], { cwd: tempDir() });
  await running.whileRunning(async () => expect(await server.passing(name)).toEqual([name]));
  await stopsCleanly(running);
  await hasLeft(server, name);
}

describe("from the tarball", () => {
  test("it brings no other package, and none of the sources", () => {
    const modules = join(project, "node_modules");
    expect(readdirSync(modules).filter((name) => !name.startsWith("."))).toEqual(["tsagent"]);
    const shipped = readdirSync(join(modules, "tsagent")).filter((name) => name !== "README.md");
    expect(shipped.sort()).toEqual(["LICENSE", "bin", "dist", "docs", "package.json"]);
    expect(readFileSync(join(modules, "tsagent/dist/THIRD-PARTY-NOTICES.txt"), "utf8")).toContain("msgpackr");
  });

  test.each(["app.mjs", "app.cjs"])("%s does its job", async (app) => {
    await appDoesItsJob(join(project, app));
    await appDoesItsJob(join(project, app), { inline: true });
  });

  test.each([
    { app: "app.mjs", format: "esm" },
    { app: "app.mjs", format: "cjs" },
    { app: "app.cjs", format: "esm" },
    { app: "app.cjs", format: "cjs" },
  ] as const)("$app does its job when esbuild bundles it as $format", async ({ app, format }) => {
    const outfile = join(tempDir(), format === "esm" ? "bundle.mjs" : "bundle.cjs");
    const options = {
      bundle: true,
      platform: "node",
      minify: true,
      keepNames: true,
      format,
      outfile,
    } as const;
    expect((await build({ entryPoints: [join(project, app)], ...options })).warnings).toEqual([]);
    await appDoesItsJob(outfile);
    await appDoesItsJob(outfile, { http: { host: newIp() } });
  });

  test("the example in the test cluster's manual passes under node:test", async () => {
    const manual = readFileSync(join(project, "node_modules/tsagent/docs/test-cluster.md"), "utf8");
    writeFileSync(join(project, "example.test.mjs"), /```ts\n(.*?)```/s.exec(manual)![1]);
    const args = ["--test", "--test-reporter=tap", "example.test.mjs"];
    const exit = await runProcess(process.execPath, args, { cwd: project });
    expect(exit).toMatchObject({ code: 0, output: expect.stringContaining("# pass 1") });
  });

  test("its types hold for ESM and CommonJS", async () => {
    const tsc = join(ROOT, "node_modules/typescript/bin/tsc");
    const flags = ["--noEmit", "--strict", "--module", "node16", "--lib", "es2022", "--types", "node"];
    const typeRoots = ["--typeRoots", join(ROOT, "node_modules/@types")];
    const exit = await runProcess(process.execPath, [tsc, ...flags, ...typeRoots, "typed.mts", "typed.cts"], {
      cwd: project,
    });
    expect(exit).toMatchObject({ code: 0, output: "" });
  });

  test("the command installs globally", async () => {
    const prefix = tempDir();
    await npm(tempDir(), "install", "--global", "--prefix", prefix, tarball);
    await commandDoesItsJob(join(prefix, "bin/tsagent"));
  });

  test(`the library and the command run on Node ${NEWEST_LTS}`, async () => {
    const node = await fetchRelease({ program: "node", version: NEWEST_LTS }, { sources: [condaForge()] });
    expect(await run(node, ["--version"])).toContain(`v${NEWEST_LTS}.`);
    await appDoesItsJob(join(project, "app.mjs"), { node });
    await appDoesItsJob(join(project, "app.cjs"), { node, inline: true });
    await commandDoesItsJob(node, join(project, "node_modules/.bin/tsagent"));
  });
});

test.each([
  { from: "a git URL", source: () => `git+file://${copy}` },
  { from: "a path", source: () => copy },
])("from $from, the library and the command do their job", async ({ source }) => {
  const installed = await projectWith(source());
  await appDoesItsJob(join(installed, "app.mjs"));
  await commandDoesItsJob(join(installed, "node_modules/.bin/tsagent"));
});

test("the command installs globally from a git URL, or says which flag that needs", async () => {
  const install = (prefix: string, ...flags: string[]) =>
    npm(tempDir(), "install", "--global", "--prefix", prefix, ...flags, `git+file://${copy}`);
  await expect(install(tempDir())).rejects.toThrow("Add --install-links");
  const prefix = tempDir();
  await install(prefix, "--install-links");
  await commandDoesItsJob(join(prefix, "bin/tsagent"));
});
