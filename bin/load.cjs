const { readFileSync } = require("node:fs");
const { join } = require("node:path");
const { Script } = require("node:vm");

const DIST = join(__dirname, "..", "dist");
const BUNDLE = join(DIST, "cli.cjs");
/** Bytecode is safe only on the Node that made it. Any other finds no file, and compiles the bundle itself. */
const CODE_CACHE = join(DIST, `cli-${process.version}-${process.platform}-${process.arch}.cache`);

/** Setting a V8 flag voids Node's own bytecode for its modules, so those that every agent needs go first. */
const BUILT_INS =
  "assert child_process cluster crypto dgram dns fs/promises http module net os worker_threads";

function readCodeCache() {
  try {
    return readFileSync(CODE_CACHE);
  } catch {
    return undefined;
  }
}

const LOOK_EVERY_MS = 200;
const IDLE_SHARE_OF_A_CORE = 0.1;
/** CPU time beyond that share. Starting and joining take less. */
const BURST_MS = 200;

function cpuMs() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1_000;
}

/** The optimiser costs some megabytes and makes requests cheaper, so a busy agent gets it back. */
function optimiseOnceBusy() {
  let [before, excessMs] = [cpuMs(), 0];
  const timer = setInterval(() => {
    const now = cpuMs();
    excessMs = Math.max(0, excessMs + now - before - LOOK_EVERY_MS * IDLE_SHARE_OF_A_CORE);
    before = now;
    if (excessMs < BURST_MS) return;
    clearInterval(timer);
    require("node:v8").setFlagsFromString("--opt");
  }, LOOK_EVERY_MS).unref();
}

/** Loads the CLI from its bytecode, which saves about 3 MB and a quarter of the start-up time. */
function load() {
  for (const name of BUILT_INS.split(" ")) require(`node:${name}`);
  // An agent mostly waits: the optimising compilers and a growing young heap would cost megabytes for nothing.
  require("node:v8").setFlagsFromString("--no-opt --no-maglev --semi-space-growth-factor=1");
  optimiseOnceBusy();
  // The build keeps the bundle ASCII.
  const source = `(function (module, require, __dirname, __filename) {${readFileSync(BUNDLE, "latin1")}\n})`;
  const script = new Script(source, { filename: BUNDLE, cachedData: readCodeCache() });
  const bundle = { exports: {} };
  script.runInThisContext()(bundle, require, DIST, BUNDLE);
  return { main: bundle.exports.main, script };
}

module.exports = { load, CODE_CACHE };
