import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { compileFunction, createContext, runInContext } from "node:vm";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { DIST, ROOT } from "../../scripts/lib/paths.js";
import { serve } from "../library/calling/stage.js";
import { writeApp } from "../library/run-app.js";
import { defer } from "../support/cleanup.js";
import { runProcess } from "../support/process.js";

const BUSY_TEST = `
async function main() {
  const opened = new Set();
  process.getBuiltinModule("node:async_hooks").createHook({ init: (_id, type) => void opened.add(type) }).enable();
  const cluster = await startCluster();
  const [a, b] = await Promise.all([cluster.startAgent({ join: "localhost" }), cluster.startAgent()]);
  await (await a.register({ name: "web", check: { interval: "1h", run: () => "well" } })).synced();
  await cluster.addInstance({ name: "web", port: 80 });
  const found = await b.discover("web");
  await b.call("web", () => {});
  await a.lock("leader");
  const left = [b.lock("leader"), b.kv.watch("key").next(), a.leave({ drain: "1h" })];
  await cluster.startOutage();
  left.push(cluster.startAgent(), cluster.endOutage());
  await Promise.allSettled([cluster.close(), ...left]);
  console.log(found.length, [...opened].filter((type) => /TCP|UDP|PIPE|ADDRINFO|QUERY|WORKER/.test(type)));
}
main();
`;

test.each([
  { name: "app.mjs", head: `import { startCluster } from ${JSON.stringify(join(DIST, "testing.js"))};` },
  {
    name: "app.cjs",
    head: `const { startCluster } = require(${JSON.stringify(join(DIST, "testing.cjs"))});`,
  },
])("$name opens no socket, and ends by itself after closing a busy cluster", async ({ name, head }) => {
  const exit = await runProcess(process.execPath, [writeApp(head + BUSY_TEST, name)]);
  expect(exit).toMatchObject({ code: 0, output: "2 []\n" });
});

test("agent.fetch works in a context other than the main one, where Jest runs tests", async () => {
  const sandbox = createContext();
  const builtIn = runInContext("Object.getOwnPropertyNames(globalThis)", sandbox);
  for (const name of Object.getOwnPropertyNames(globalThis))
    if (!builtIn.includes(name) || name === "Uint8Array") sandbox[name] = globalThis[name];
  const load = (file: string) => {
    if (!file.startsWith(".")) return process.getBuiltinModule(file);
    const module = { exports: {} };
    const source = readFileSync(join(DIST, file), "utf8");
    compileFunction(source, ["module", "require"], { parsingContext: sandbox })(module, load);
    return module.exports;
  };
  const [cluster, api] = await Promise.all([load("./testing.cjs").startCluster(), serve()]);
  defer(cluster.close);
  await cluster.addInstance({ name: "api", port: api.port });
  const agent = await cluster.startAgent();
  expect(await (await agent.fetch("http://api.service.consul")).text()).toBe(String(api.port));
});

test("no other entry point is built from any of it", async () => {
  const engines = ["src/library/engine/main.ts", "src/library/engine/main-with-listeners.ts"];
  const inputsOf = async (entryPoints: string[]) => {
    const options = { bundle: true, write: false, metafile: true, outdir: "unused" } as const;
    const external = { packages: "external", external: ["built:*"], platform: "node" } as const;
    const { metafile } = await build({ absWorkingDir: ROOT, entryPoints, ...options, ...external });
    return Object.keys(metafile.inputs).filter((path) => path.startsWith("src/testing"));
  };
  expect(await inputsOf(["src/index.ts", "src/grpc.ts", ...engines])).toEqual([]);
  expect(await inputsOf(["src/testing.ts"])).toContain("src/testing/cluster.ts");

  const mentionsIt = (file: string) =>
    /the test cluster has|\.\/testing/.test(readFileSync(join(DIST, file), "utf8"));
  const bundles = readdirSync(DIST).filter((file) => /\.c?js$/.test(file));
  expect(bundles.filter(mentionsIt)).toEqual(["testing.cjs", "testing.js"]);
});
