import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test } from "vitest";
import { Backlog } from "../../src/catalog/backlog.js";
import { MAX_WRITE_WAIT_MS, OwnWrites } from "../../src/http/reads/own-writes.js";
import { TsagentError } from "../../src/runtime/errors.js";
import { ManualClock } from "../support/manual-clock.js";

const web = { kind: "service", id: "web" } as const;

function afterAWrite() {
  const clock = new ManualClock();
  const backlog = new Backlog(clock);
  const writes = new OwnWrites(clock, backlog);
  backlog.add({ kind: "check", id: "not ours" });
  backlog.add(web);
  writes.note(web);
  return { clock, backlog, writes };
}

const isOver = (wait?: Promise<void>) => Promise.race([wait!.then(() => true), nextTurn(false)]);

test("a call waits for the API's own write, and for no other", async () => {
  const { backlog, writes } = afterAWrite();
  const landing = writes.landed();
  expect(await isOver(landing)).toBe(false);
  backlog.accept(backlog.get(web)!);
  expect(await isOver(landing)).toBe(true);
  expect(writes.landed()).toBeUndefined();
});

test("a write that is stuck holds calls up once, and briefly", async () => {
  const { clock, writes } = afterAWrite();
  const landing = writes.landed();
  clock.advance(MAX_WRITE_WAIT_MS);
  expect(await isOver(landing)).toBe(true);
  writes.note(web);
  expect(writes.landed()).toBeUndefined();
});

test("nothing waits while no write can land", () => {
  const { backlog, writes } = afterAWrite();
  backlog.setProgress({ obstacle: new TsagentError("NO_LEADER", "No cluster leader"), catchingUp: false });
  expect(writes.landed()).toBeUndefined();
});
