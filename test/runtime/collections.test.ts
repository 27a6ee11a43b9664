import { expect, test } from "vitest";
import { LruMap } from "../../src/runtime/lru-map.js";
import { SerialQueue } from "../../src/runtime/serial-queue.js";
import { TurnoverMap } from "../../src/runtime/turnover-map.js";

test("a serial queue starts each task when the one before has ended, even in failure", async () => {
  const queue = new SerialQueue();
  const order: string[] = [];
  const first = queue.run(async () => {
    await new Promise(setImmediate);
    order.push("first");
    throw new Error("failed");
  });
  const second = queue.run(() => order.push("second"));
  await queue.drained();
  expect(order).toEqual(["first", "second"]);
  await expect(first).rejects.toThrow("failed");
  expect(await second).toBe(2);
});

test("an LRU map evicts the entry that was used longest ago, and a peek is no use", () => {
  const evicted: string[] = [];
  const map = new LruMap<string, number>(2, (value, key) => evicted.push(`${key}=${value}`));
  map.set("a", 1);
  map.set("b", 2);
  expect([map.get("a"), map.peek("b")]).toEqual([1, 2]);
  map.set("c", 3);
  map.set("c", 4);
  map.delete("a");
  expect(evicted).toEqual(["b=2"]);
  expect([...map]).toEqual([["c", 4]]);
});

test("a map whose keys come and go keeps the rest, in order", () => {
  const [plain, map] = [new Map(), new TurnoverMap()];
  for (let key = 0; key < 2_000; key++) {
    const gone = (key * 7) % (key + 1 + (key % 90));
    for (const each of [plain, map]) each.set(key, -key);
    expect(map.delete(gone)).toBe(plain.delete(gone));
  }
  expect(plain.size).toBeLessThan(1_900);
  expect([...map]).toEqual([...plain]);
});
