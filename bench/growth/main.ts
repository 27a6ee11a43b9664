// Measures the agent at one size and at ten times that. Usage: npm run bench:growth -- [--rounds N] [group...]
import { parseArgs } from "node:util";
import { markdownTable, median, rounded } from "../lib/figures.js";
import { describeMachine } from "../lib/load.js";
import { measureInstances, measureServices, measureWatches } from "./catalog.js";
import { measureMembers } from "./members.js";
import type { Bound, Figures } from "./subject.js";

const FACTOR = 10;
/** Two runs at the same size differ by about this much. */
const NOISE = 1.25;

const GROUPS: Record<string, { title: string; size: number; measure(size: number): Promise<Figures> }> = {
  members: { title: "Members", size: 500, measure: measureMembers },
  services: { title: "Local services", size: 100, measure: measureServices },
  instances: { title: "Instances in a reply", size: 500, measure: measureInstances },
  watches: { title: "Open watches", size: 100, measure: measureWatches },
};

function judge(bound: Bound, small: number, large: number): string {
  const [target, holds] =
    typeof bound === "string"
      ? [bound, large <= small * NOISE * (bound === "linear" ? FACTOR : 1)]
      : [`at most ${bound.atMost}`, large <= bound.atMost];
  if (!holds) process.exitCode = 1;
  return holds ? target : `MISSED: ${target}`;
}

const { values, positionals } = parseArgs({
  options: { rounds: { type: "string", default: "3" } },
  allowPositionals: true,
});
const rounds = Number(values.rounds);
const chosen = positionals.length > 0 ? positionals : Object.keys(GROUPS);
if (!Number.isInteger(rounds) || rounds < 1 || !chosen.every((name) => Object.hasOwn(GROUPS, name))) {
  console.error(`Usage: npm run bench:growth -- [--rounds N] [${Object.keys(GROUPS).join(" | ")}]...`);
  process.exit(2);
}

console.log(`${await describeMachine()}; medians of ${rounds} rounds.`);
for (const name of chosen) {
  const { title, size, measure } = GROUPS[name]!;
  const smallRuns: Figures[] = [];
  const largeRuns: Figures[] = [];
  for (let round = 0; round < rounds; round++) {
    smallRuns.push(await measure(size));
    largeRuns.push(await measure(size * FACTOR));
  }
  const rows = smallRuns[0]!.map(([figure, bound], row) => {
    const medianOf = (runs: Figures[]): number => median(runs.map((figures) => figures[row]![2]));
    const [small, large] = [medianOf(smallRuns), medianOf(largeRuns)];
    return [figure, rounded(small), rounded(large), (large / small).toFixed(1), judge(bound, small, large)];
  });
  const sizes = [size, size * FACTOR].map((count) => count.toLocaleString("en"));
  console.log(`\n${markdownTable([title, ...sizes, "Ratio", "Bound"], rows)}`);
}
