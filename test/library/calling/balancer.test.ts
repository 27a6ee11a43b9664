import { expect, test } from "vitest";
import { Balancer } from "../../../src/library/calling/balancer.js";
import { RetryBudget } from "../../../src/library/calling/retry-budget.js";
import { ManualClock } from "../../support/manual-clock.js";
import { instanceAt } from "./stage.js";

function setUp(...weights: number[]) {
  const clock = new ManualClock();
  // The golden ratio's multiples cover the range evenly, so shares come out exact to a percent.
  let draws = 0;
  const balancer = new Balancer(clock, () => (++draws * 0.6180339887) % 1);
  const instances = weights.map((weight, port) => instanceAt(port, { weight }));
  balancer.update(instances);
  const backends = [];
  while (backends.length < weights.length) backends.push(balancer.pick(backends));
  backends.sort((one, other) => one.instance.port - other.instance.port);
  const percents = () => {
    const picks = Array.from({ length: 2_000 }, () => balancer.pick());
    return backends.map((backend) => Math.round(picks.filter((pick) => pick === backend).length / 20));
  };
  return { clock, balancer, instances, backends, percents };
}

test("idle instances are picked by weight, and one of weight 0 only if all are", () => {
  expect(setUp(1, 3, 0).percents()).toEqual([25, 75, 0]);
  expect(setUp(0, 0).percents()).toEqual([50, 50]);
});

test("requests in flight count against the weight", () => {
  const { backends, percents } = setUp(1, 3);
  [backends[0].inFlight, backends[1].inFlight] = [1, 2];
  expect(percents()).toEqual([0, 100]);
  backends[1].inFlight = 6;
  expect(percents()).toEqual([100, 0]);
});

test("an idle instance of small weight keeps its small share while the other has a few requests", () => {
  const { backends, percents } = setUp(1, 99);
  backends[1].inFlight = 3;
  expect(percents()).toEqual([1, 99]);
});

test("an unreachable instance is set aside for longer each time, until it answers", () => {
  const { clock, balancer, instances, backends, percents } = setUp(1, 1);
  for (const asideMs of [1_000, 2_000, 4_000, 8_000, 16_000, 30_000, 30_000]) {
    balancer.note(backends[0], "unreached");
    balancer.note(backends[0], "unreached");
    balancer.update(structuredClone(instances));
    clock.advance(asideMs - 1);
    expect(percents()).toEqual([0, 100]);
    clock.advance(1);
    expect(percents()).toEqual([50, 50]);
  }
  balancer.note(backends[0], "answered");
  balancer.note(backends[0], "unreached");
  clock.advance(1_000);
  expect(percents()).toEqual([50, 50]);
});

test("three failures in a row set an instance aside, but no more than half of them", () => {
  const { balancer, backends, percents } = setUp(1, 1, 1, 1);
  for (const outcome of ["failed", "failed", "answered", "failed", "abandoned", "failed"])
    balancer.note(backends[0], outcome);
  expect(percents()).toEqual([25, 25, 25, 25]);
  for (const backend of backends) for (let count = 0; count < 3; count++) balancer.note(backend, "failed");
  expect(percents()).toEqual([0, 0, 50, 50]);
});

test("when all are set aside, all are used", () => {
  const { balancer, backends, percents } = setUp(1, 1);
  for (const backend of backends) balancer.note(backend, "unreached");
  expect(percents()).toEqual([50, 50]);
});

test("an answer ends the time aside only if the request was sent during it", () => {
  const { balancer, backends, percents } = setUp(1, 1);
  for (const backend of backends) balancer.note(backend, "unreached");
  balancer.note(backends[0], "answered");
  balancer.note(backends[1], "answered", true);
  expect(percents()).toEqual([0, 100]);
});

test("the budget is 20 retries and a fifth of recent requests, and a calm saves nothing up", () => {
  const clock = new ManualClock();
  const budget = new RetryBudget(clock);
  const spendAll = () => Array.from({ length: 1_000 }, () => budget.spend()).filter(Boolean).length;
  for (let count = 0; count < 500; count++) budget.noteRequest();
  expect(spendAll()).toBe(120);
  for (let count = 0; count < 500; count++) budget.noteRequest();
  clock.advance(3_600_000);
  expect(spendAll()).toBe(20);
});
