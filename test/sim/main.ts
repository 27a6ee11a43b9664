import { parseArgs } from "node:util";
import { runDiscoverySeed } from "./discovery/random-run.js";
import { runLargePool } from "./large-pool.js";
import { replayHint, runSeed } from "./random-run.js";

const { values } = parseArgs({
  options: {
    seed: { type: "string" },
    seeds: { type: "string", default: "1000" },
    members: { type: "string", default: "1000" },
  },
});

function wholeNumber(flag: keyof typeof values) {
  if (/^\d+$/.test(values[flag]!)) return Number(values[flag]);
  console.error(`--${flag} takes a whole number, not ${JSON.stringify(values[flag])}`);
  process.exit(2);
}

async function passes(seed: number, trace?: (line: string) => void) {
  try {
    await runSeed(seed, trace);
    await runDiscoverySeed(seed);
    return true;
  } catch (error) {
    console.error(replayHint(seed, error));
    process.exitCode = 1;
    return false;
  }
}

if (values.seed !== undefined) {
  if (await passes(wholeNumber("seed"), console.log)) console.log(`seed ${values.seed} passed`);
} else {
  const seeds = wholeNumber("seeds");
  const members = wholeNumber("members");
  let passed = 0;
  for (let seed = 1; seed <= seeds; seed++) {
    if (await passes(seed)) passed++;
    if (seed % 100 === 0 || seed === seeds) console.log(`${passed} of ${seed} seeds passed`);
  }
  if (members > 0) await runLargePool(members, console.log);
}
