// Writes dist/tsagent, or the path given: src/launcher, followed by this Node with the built command inside it.
import { mkdtempSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { bundle } from "./lib/bundle.js";
import { run } from "./lib/child.js";
import { removeAtExit } from "./lib/janitor.js";
import { DIST, ROOT } from "./lib/paths.js";
import { findOnPath } from "./lib/programs.js";

const LAUNCHER = join(ROOT, "src", "launcher");
/** Where Node starts in the file. It is a multiple of every page size, so that Node can be mapped from there. */
const NODE_OFFSET = 2 ** 20;
/** Node finds this text in itself, and postject marks it to say that there is a program to run. */
const FUSE = "NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2";

const scratch = mkdtempSync(join(tmpdir(), "tsagent-build-"));
removeAtExit(scratch);

function checkMachine(): void {
  if (process.platform !== "linux") throw new Error("It is for Linux. Here, build the Dockerfile instead.");
  if (!readFileSync(process.execPath).includes(FUSE))
    throw new Error(`${process.execPath} keeps Node in a shared library. Use a Node from nodejs.org.`);
  for (const tool of ["cc", "strip"])
    if (!findOnPath(tool)) throw new Error(`It needs ${tool}, which comes with the package gcc.`);
}

async function compileLauncher(): Promise<Buffer> {
  const sources = readdirSync(LAUNCHER).filter((file) => file.endsWith(".c"));
  const output = join(scratch, "launcher");
  const flags = ["-Os", "-Wall", "-s", "-static-pie", "-fPIE", `-DNODE_OFFSET=${NODE_OFFSET}`];
  await run("cc", [...flags, "-o", output, ...sources], { cwd: LAUNCHER });
  const launcher = readFileSync(output);
  if (launcher.length > NODE_OFFSET) throw new Error(`The launcher has outgrown ${NODE_OFFSET} bytes.`);
  return Buffer.concat([launcher], NODE_OFFSET);
}

/** The command's bundle, the bundles that it loads on demand, and its bytecode. */
function assets(): Record<string, string> {
  const required = readFileSync(join(DIST, "cli.cjs"), "utf8").matchAll(/require\("\.\/([\w.-]+\.cjs)"\)/g);
  const files = [
    "cli.cjs",
    ...Array.from(required, ([, file]) => file!),
    ...readdirSync(DIST).filter((file) => file.endsWith(".cache")),
  ];
  return Object.fromEntries(files.map((file) => [file, join(DIST, file)]));
}

/** Node's own recipe for a single executable application. */
async function nodeWithCommand(): Promise<Buffer> {
  const main = join(scratch, "main.cjs");
  const blob = join(scratch, "blob");
  const config = join(scratch, "config.json");
  const node = join(scratch, "node");
  await bundle(join(LAUNCHER, "entry.cjs"), main);
  const settings = { main: "main.cjs", output: blob, assets: assets(), disableExperimentalSEAWarning: true };
  writeFileSync(config, JSON.stringify(settings));
  await run(process.execPath, ["--experimental-sea-config", config], { cwd: scratch });
  // Symbols are an eighth of the file.
  await run("strip", ["-o", node, process.execPath]);
  const postject = join(ROOT, "node_modules", "postject", "dist", "cli.js");
  await run(process.execPath, [postject, node, "NODE_SEA_BLOB", blob, "--sentinel-fuse", FUSE]);
  return readFileSync(node);
}

try {
  checkMachine();
  const output = process.argv[2] ?? join(DIST, "tsagent");
  const parts = await Promise.all([compileLauncher(), nodeWithCommand()]);
  // The file of a running program cannot be written to, but it can be replaced.
  writeFileSync(`${output}.partial`, Buffer.concat(parts), { mode: 0o755 });
  renameSync(`${output}.partial`, output);
  console.log(`${output}: ${(await run(output, ["version"])).trim()}, on Node ${process.versions.node}`);
} catch (error) {
  console.error(`The executable was not built. ${(error as Error).message}`);
  process.exitCode = 1;
}
