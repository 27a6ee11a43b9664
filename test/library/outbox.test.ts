import { expect, test } from "vitest";
import { MAX_WAITING_ITEMS, Outbox } from "../../src/library/engine/outbox.js";

test.each([
  { method: "add", kept: MAX_WAITING_ITEMS },
  { method: "replace", kept: 1 },
])("while the application is stalled, $method keeps the last $kept", ({ method, kept }) => {
  const batches = [];
  const outbox = new Outbox(1, ({ items }) => batches.push(items));
  for (let item = 1; item <= 10_000; item++) outbox[method](item);
  expect(batches).toEqual([[1]]);

  outbox.flush();
  expect([batches[1].length, batches[1].at(-1)]).toEqual([kept, 10_000]);
  outbox.flush();
  outbox[method]("at once");
  expect(batches.slice(2)).toEqual([["at once"]]);
});
