import { expect, test } from "vitest";
import { replayHint, runSeed } from "./random-run.js";

/** In these, a peer leaves or falls silent just after it has readmitted a member. */
const RARE_SEEDS = [901, 955];
const SEEDS = [...Array.from({ length: 20 }, (_, index) => index + 1), ...RARE_SEEDS];

test.each(SEEDS)("seed %i keeps every invariant", (seed) =>
  runSeed(seed).catch((cause) => Promise.reject(new Error(replayHint(seed, cause), { cause }))),
);

test("a seed replays exactly", async () => {
  const traces: string[][] = [[], []];
  for (const trace of traces) await runSeed(10, (line) => trace.push(line));
  expect(traces[0].join()).toMatch(/joined the pool.*> calm/);
  expect(traces[1]).toEqual(traces[0]);
});
