import { expect, test } from "vitest";
import { RateLimit } from "../../src/rpc/rate-limit.js";
import { manualContext } from "../support/context.js";

function admitted(limit: RateLimit, tries: number) {
  let count = 0;
  try {
    for (; count < tries; count++) limit.admit();
  } catch (error) {
    expect(error).toMatchObject({ code: "RATE_LIMITED", message: "RPC rate limit exceeded" });
  }
  return count;
}

test("calls are admitted at the rate, and no more than the burst is saved up", () => {
  const context = manualContext();
  const limit = new RateLimit(context, { rpcRate: 0.5, rpcMaxBurst: 3 });
  expect(admitted(limit, 9)).toBe(3);
  context.clock.advance(5_000);
  expect(admitted(limit, 9)).toBe(2);
  context.clock.advance(60_000);
  expect(admitted(limit, 9)).toBe(3);
  limit.reconfigure({});
  expect(admitted(limit, 5_000)).toBe(5_000);
});
