import { expect, test } from "vitest";
import { MAX_WAITING_ITEMS, Outbox } from "../../src/library/engine/outbox.js";

test.each([
  { method: "add", give: (outbox, item) => outbox.add(item), kept: MAX_WAITING_ITEMS },
  { method: "amend", give: (outbox, item) => outbox.amend(() => item), kept: 1 },
])("while the application is stalled, $method keeps the last $kept", ({ give, kept }) => {
  const batches = [];
  const outbox = new Outbox(1, ({ items }) => batches.push(items));
  for (let item = 1; item <= 10_000; item++) give(outbox, item);
  expect(batches).toEqual([[1]]);

  outbox.flush();
  expect([batches[1].length, batches[1].at(-1)]).toEqual([kept, 10_000]);
  outbox.flush();
  give(outbox, "at once");
  expect(batches.slice(2)).toEqual([["at once"]]);
});
