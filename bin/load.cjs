const { createHash } = require("node:crypto");
const { readFileSync, renameSync, writeFileSync } = require("node:fs");
const { join } = require("node:path");
const { Script } = require("node:vm");
const optimiser = require("./optimiser.cjs");

const DIST = join(__dirname, "..", "dist");
const BUNDLE = join(DIST, "cli.cjs");
/** Bytecode is safe only on the Node that made it. Any other finds no file, and compiles the bundle itself. */
const CODE_CACHE = join(DIST, `cli-${process.version}-${process.platform}-${process.arch}.cache`);
const DIGEST_BYTES = 32;

/** The cache starts with this. V8 itself compares only the source's length, and crashes on damaged bytecode. */
function digestOf(source, bytecode) {
  return createHash("sha256").update(source).update(bytecode).digest();
}

function readBytecode(source) {
  try {
    const cache = readFileSync(CODE_CACHE);
    const bytecode = cache.subarray(DIGEST_BYTES);
    return digestOf(source, bytecode).equals(cache.subarray(0, DIGEST_BYTES)) ? bytecode : undefined;
  } catch {
    return undefined;
  }
}

/** Loads the CLI from its bytecode, which saves about 3 MB and a quarter of the start-up time. */
function load() {
  optimiser.deferUntilBusy();
  const source = readFileSync(BUNDLE);
  const wrapped = `(function (module, require, __dirname, __filename) {${source}\n})`;
  const script = new Script(wrapped, { filename: BUNDLE, cachedData: readBytecode(source) });
  const bundle = { exports: {} };
  script.runInThisContext()(bundle, require, DIST, BUNDLE);
  return { main: bundle.exports.main, script };
}

/** For the build: stores the bytecode of every function of `script` that has run. */
function saveCodeCache(script) {
  // V8 takes a cache only under the flags that made it, and on a slow machine the build's run counts as busy.
  optimiser.turnOff();
  const bytecode = script.createCachedData();
  const partial = `${CODE_CACHE}.${process.pid}`;
  writeFileSync(partial, Buffer.concat([digestOf(readFileSync(BUNDLE), bytecode), bytecode]));
  renameSync(partial, CODE_CACHE);
}

module.exports = { load, saveCodeCache };
