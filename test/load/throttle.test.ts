import { expect, test } from "vitest";
import { Throttle } from "../../src/load/throttle.js";

/** How many fall due in each second: `x` has no headroom, and `.` has. */
function duesOver(seconds: string, { fleetSize = 600, most = 10 } = {}) {
  const governor = { hasHeadroom: true };
  const throttle = new Throttle(governor, 10);
  let now = 0;
  throttle.begin(now);
  return [...seconds].map((mark) => {
    governor.hasHeadroom = mark === ".";
    let due = 0;
    for (let tick = 0; tick < 8; tick++) due += throttle.due((now += 125), fleetSize, most);
    return due;
  });
}

test("with headroom it keeps the rate that was asked for", () => {
  expect(duesOver("....")).toEqual([10, 10, 10, 10]);
});

test("without headroom it falls to one a second, and comes back gradually", () => {
  const dues = duesOver("xxxx" + ".".repeat(30));
  expect(dues.slice(2, 4)).toEqual([1, 1]);
  expect(Math.max(...dues.slice(4, 9))).toBeLessThanOrEqual(2);
  expect(dues.at(-1)).toBe(10);
});

test("a small fleet is not slowed by a lag that it cannot have caused", () => {
  expect(duesOver("xxx", { fleetSize: 25, most: Infinity })).toEqual([16, 16, 16]);
});
