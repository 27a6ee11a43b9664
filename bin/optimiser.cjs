// V8's optimising compilers cost an agent that mostly waits 5 to 8 MB, so they are off until it is busy.
//
// Node warns against changing V8's flags once it runs, because V8 builds some of its state from them. These two are
// only consulted when a function has become hot, and the interpreter is always there to run it. That is so for the
// releases below, on which test/scripts/launcher.test.ts exercises both switches. Any other keeps V8's defaults.
const DEFAULTS_OF_TESTED_NODES = { 20: "--opt", 22: "--opt", 24: "--opt --maglev", 26: "--opt --maglev" };
const NODE_MAJOR = process.versions.node.split(".")[0];

/** Setting a V8 flag voids Node's own bytecode for its modules, so those that every agent needs go first. */
const BUILT_INS =
  "assert child_process cluster crypto dgram dns fs/promises http module net os worker_threads";

const LOOK_EVERY_MS = 200;
const IDLE_SHARE_OF_A_CORE = 0.1;
/** The CPU time beyond that share which counts as busy. Starting and joining take less. */
const BURST_MS = 200;

function cpuMs() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1_000;
}

function whenBusy(act) {
  let before = cpuMs();
  let excessMs = 0;
  const timer = setInterval(() => {
    const now = cpuMs();
    excessMs = Math.max(0, excessMs + now - before - LOOK_EVERY_MS * IDLE_SHARE_OF_A_CORE);
    before = now;
    if (excessMs < BURST_MS) return;
    clearInterval(timer);
    act();
  }, LOOK_EVERY_MS).unref();
}

function turnOff() {
  if (!Object.hasOwn(DEFAULTS_OF_TESTED_NODES, NODE_MAJOR)) return false;
  require("node:v8").setFlagsFromString("--no-opt --no-maglev");
  return true;
}

function deferUntilBusy() {
  for (const name of BUILT_INS.split(" ")) require(`node:${name}`);
  if (turnOff()) whenBusy(() => require("node:v8").setFlagsFromString(DEFAULTS_OF_TESTED_NODES[NODE_MAJOR]));
}

module.exports = { deferUntilBusy, turnOff };
