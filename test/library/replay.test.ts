import { expect, test, vi } from "vitest";
import { EngineLink } from "../../src/library/link.js";

test("after a worker's death, only the calls that are listed as safe go to the next worker", async () => {
  const workers = [];
  const launch = (events) => {
    const calls = [];
    workers.push({ events, calls });
    const send = (message) => {
      if (message.type === "start") queueMicrotask(() => events.message({ type: "started", started: {} }));
      if (message.type === "call") calls.push(message.name);
    };
    return { send, close: async () => {} };
  };
  const link = new EngineLink(launch, () => ({ agent: {} }));
  await link.start();
  const outcomes = ["status", "writeKv", "addedLater"].map((name) =>
    link.call(name, undefined).catch((error) => error.code),
  );

  workers[0].events.died("out of memory");

  await vi.waitFor(() => expect(workers[1]?.calls).toEqual(["status"]));
  link.close();
  expect(await Promise.all(outcomes)).toEqual(["CLOSED", "WORKER_FAILED", "WORKER_FAILED"]);
});
