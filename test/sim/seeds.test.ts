import { afterEach, describe, expect, test, vi } from "vitest";
import { Agent } from "../../src/agent/agent.js";
import { Pinger } from "../../src/gossip/swim/pinger.js";
import { Swim } from "../../src/gossip/swim/swim.js";
import { replayHint, runSeed } from "./random-run.js";

const SEEDS = Array.from({ length: 20 }, (_, index) => index + 1);

test.each(SEEDS)("seed %i keeps every invariant", (seed) =>
  runSeed(seed).catch((cause) => Promise.reject(new Error(replayHint(seed, cause), { cause }))),
);

test("a seed replays exactly", async () => {
  const traces: string[][] = [[], []];
  for (const trace of traces) await runSeed(10, (line) => trace.push(line));
  expect(traces[0].join()).toMatch(/joined the pool.*> calm/);
  expect(traces[1]).toEqual(traces[0]);
});

describe("the checks fail when we break", () => {
  afterEach(() => void vi.restoreAllMocks());

  async function someSeedViolates(invariant: string) {
    for (const seed of SEEDS) {
      const violation = await runSeed(seed).catch((error) => error);
      if (violation.invariant === invariant) return true;
    }
    return false;
  }

  test("refutation", async () => {
    vi.spyOn(Swim.prototype, "outbid").mockImplementation(() => {});
    expect(await someSeedViolates("convergence")).toBe(true);
  });

  test("the order of leaving", async () => {
    vi.spyOn(Agent.prototype, "leave").mockImplementation(async function (this: Agent) {
      await Promise.all([this.withdraw(), this.membership.leave()]);
      await this.close();
    });
    expect(await someSeedViolates("leave")).toBe(true);
  });

  test("probing, so that we slander healthy members", async () => {
    vi.spyOn(Swim.prototype, "outbid").mockImplementation(() => {});
    const { probe, ping } = Pinger.prototype;
    const isVictim = ({ name }) => name === "agent-2";
    vi.spyOn(Pinger.prototype, "probe").mockImplementation(function (this: Pinger, target, plan) {
      return probe.call(this, isVictim(target) ? { ...target, name: "nobody" } : target, plan);
    });
    vi.spyOn(Pinger.prototype, "ping").mockImplementation(function (this: Pinger, target, ...rest) {
      return ping.call(this, isVictim(target) ? { ...target, name: "nobody" } : target, ...rest);
    });
    expect(await someSeedViolates("no false death")).toBe(true);
  });
});
