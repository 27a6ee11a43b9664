const { createHash } = require("node:crypto");
const { readFileSync, renameSync, writeFileSync } = require("node:fs");
const { basename, join } = require("node:path");
const { Script } = require("node:vm");
const optimiser = require("./optimiser.cjs");

const DIST = join(__dirname, "..", "dist");
const BUNDLE = "cli.cjs";
/** Bytecode is safe only on the Node that made it. Any other finds no file, and compiles the bundle itself. */
const CODE_CACHE = `cli-${process.version}-${process.platform}-${process.arch}.cache`;
const DIGEST_BYTES = 32;

const readFromDist = (file) => readFileSync(join(DIST, file));

/** The cache starts with this. V8 itself compares only the source's length, and crashes on damaged bytecode. */
function digestOf(source, bytecode) {
  return createHash("sha256").update(source).update(bytecode).digest();
}

function readBytecode(read, source) {
  try {
    const cache = read(CODE_CACHE);
    const bytecode = cache.subarray(DIGEST_BYTES);
    return digestOf(source, bytecode).equals(cache.subarray(0, DIGEST_BYTES)) ? bytecode : undefined;
  } catch {
    return undefined;
  }
}

/**
 * Loads the CLI from its bytecode, which saves about 3 MB and a quarter of the start-up time.
 * `read` gives the bytes of a file of dist/, which the single executable holds inside itself.
 */
function load(read = readFromDist) {
  optimiser.deferUntilBusy();
  const lazyBundles = new Map();

  function evaluate(file) {
    const source = read(file);
    const cachedData = file === BUNDLE ? readBytecode(read, source) : undefined;
    const filename = join(DIST, file);
    const wrapped = `(function (module, require, __dirname, __filename) {${source}\n})`;
    const script = new Script(wrapped, { filename, cachedData });
    const bundle = { exports: {} };
    script.runInThisContext()(bundle, requireFromBundle, DIST, filename);
    return { exports: bundle.exports, script };
  }

  function requireFromBundle(name) {
    if (!name.startsWith("./")) return require(name);
    const file = basename(name);
    // The other files only export a worker's source text, which is not worth keeping.
    if (!file.endsWith(".lazy.cjs")) return evaluate(file).exports;
    if (!lazyBundles.has(file)) lazyBundles.set(file, evaluate(file).exports);
    return lazyBundles.get(file);
  }

  const { exports, script } = evaluate(BUNDLE);
  return { main: exports.main, script };
}

/** For the build: stores the bytecode of every function of `script` that has run. */
function saveCodeCache(script) {
  // V8 takes a cache only under the flags that made it, and on a slow machine the build's run counts as busy.
  optimiser.turnOff();
  const bytecode = script.createCachedData();
  const path = join(DIST, CODE_CACHE);
  const partial = `${path}.${process.pid}`;
  writeFileSync(partial, Buffer.concat([digestOf(readFromDist(BUNDLE), bytecode), bytecode]));
  renameSync(partial, path);
}

module.exports = { load, saveCodeCache };
