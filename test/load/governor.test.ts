import { expect, test } from "vitest";
import { Governor, Pacer } from "../../src/load/governor.js";

/** A governor after one second for each mark: `x` was late, and `.` was not. */
function after(seconds: string) {
  const governor = new Governor(250);
  for (const mark of seconds) {
    for (const lagMs of mark === "x" ? [1, 251, 900] : [1, 250]) governor.sawLag(lagMs);
    governor.nextSecond();
  }
  return governor;
}

test.each([
  ["....", { strained: false, saturated: false, lateSeconds: 0 }],
  ["...x", { strained: true, saturated: false, lateSeconds: 1 }],
  ["xx.", { strained: false, saturated: false, lateSeconds: 2 }],
  ["x..x...x", { strained: true, saturated: true, lateSeconds: 3 }],
  ["x.....x.....x", { strained: true, saturated: false, lateSeconds: 3 }],
])("after %s the generator is %o", (seconds, expected) => {
  expect(after(seconds)).toMatchObject(expected);
});

test("headroom goes at a fifth of the limit, and returns after a calm stretch", () => {
  const governor = new Governor(250);
  governor.sawLag(50);
  expect(governor.hasHeadroom).toBe(true);
  governor.sawLag(51);
  for (let tick = 0; tick < 24; tick++) governor.sawLag(1);
  expect([governor.hasHeadroom, governor.strained]).toEqual([false, false]);
  governor.sawLag(1);
  expect(governor.hasHeadroom).toBe(true);
});

test("a pacer keeps its rate however unevenly it is asked", () => {
  const pacer = new Pacer(2.5, 1_000);
  expect([1_399, 1_400, 1_401, 3_000].map((now) => pacer.due(now))).toEqual([0, 1, 0, 4]);
  expect(pacer.asked).toBe(5);
  expect(new Pacer(0, 0).due(1e9)).toBe(0);
});
