import { expect, test } from "vitest";
import { runDiscoverySeed } from "./random-run.js";

/** In this one, a snapshot is restored between two queries while the first server is cut off. */
const RARE_SEED = 63;
const SEEDS = [...Array.from({ length: 40 }, (_, index) => index + 1), RARE_SEED];

test.each(SEEDS)("with seed %i, a view that is called current is right within its bound", (seed) =>
  expect(runDiscoverySeed(seed)).resolves.toBeUndefined(),
);

const answering = (method: string, change) => (stage) => {
  const call = stage.cluster.call.bind(stage.cluster);
  stage.cluster.call = async (called, ...rest) => {
    const reply = await call(called, ...rest);
    return called === method ? change(reply) : reply;
  };
};

test.each([
  [
    "a server that is cut off says that it is not",
    answering("Health.NodeChecks", () => ({ KnownLeader: true, LastContact: 0 })),
  ],
  ["a token never seems to change", answering("ACL.TokenRead", () => ({ Token: { ModifyIndex: 1 } }))],
])("the invariant catches it when %s", async (_what, sabotage) => {
  const runAll = async () => {
    for (const seed of SEEDS) await runDiscoverySeed(seed, sabotage);
  };
  await expect(runAll()).rejects.toMatchObject({ invariant: "current views" });
});
