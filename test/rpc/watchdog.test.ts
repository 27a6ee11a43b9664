import { expect, test } from "vitest";
import { Watchdog } from "../../src/rpc/watchdog.js";

test("a long pause of our own process is one tick, and is not blamed on the server", () => {
  let now = 0;
  let fire = () => {};
  const clock = { now: () => now, wallNow: () => now, after: (_ms, run) => ((fire = run), () => {}) };
  const events: string[] = [];
  const watchdog = new Watchdog(clock, {
    busy: () => true,
    patience: () => 4,
    ping: () => events.push("ping"),
    giveUp: () => events.push("give up"),
  });
  watchdog.wake();
  now += 60_000;
  fire();
  expect(events).toEqual(["ping"]);
  for (let tick = 0; tick < 3; tick++) fire();
  expect(events).toEqual(["ping", "give up"]);
});
