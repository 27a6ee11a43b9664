import { expect, onTestFinished, test, vi } from "vitest";
import { decode, encode } from "../../src/codec/msgpack.js";
import { Ledger } from "../../src/load/ledger.js";
import { watchService } from "../../src/load/service-watch.js";
import { createContext } from "../../src/runtime/context.js";
import { watchesOver } from "../support/discovery.js";
import { ManualClock } from "../support/manual-clock.js";

const entry = (Node, Status, Output) => ({ Node: { Node }, Checks: [{ Status, Output }] });

/** Flips nodes n1, n2 and so on, and then gives a watcher one reply. */
async function afterReply(flips, Nodes) {
  const context = createContext({ clock: new ManualClock() });
  const ledger = new Ledger(context.clock, 1_000);
  const watcher = ledger.addWatcher("web");
  for (let node = 1; node <= flips; node++) ledger.flip(ledger.track(`n${node}`, ["web"]).instances[0]);
  const call = async (_method, _args, { byteFields }) =>
    decode(encode({ Index: 2, Nodes }), 0, byteFields).value;
  const onListed = vi.fn((listed) => ledger.sawService(watcher, listed));
  onTestFinished(
    watchService(
      { context, servers: { call }, discovery: watchesOver(context, call) },
      "web",
      watcher,
      onListed,
    ),
  );
  await vi.waitFor(() => expect(onListed).toHaveBeenCalled());
  return { decoded: onListed.mock.calls[0][0], awaited: [...watcher.awaited.keys()] };
}

test("only the entries that may hold an awaited flip are decoded", async () => {
  const flipped = entry("n2", "critical", "flip 2");
  const outcome = await afterReply(2, [entry("n1", "passing", ""), flipped, entry("n3", "passing", "")]);
  expect(outcome).toEqual({ decoded: [flipped], awaited: ["n1"] });
});

test.each([
  ["a later flip whose output starts the same", entry("n1", "critical", "flip 10")],
  ["the wrong status", entry("n1", "passing", "flip 1")],
  ["another node", entry("n2", "critical", "flip 1")],
])("%s does not pass for the flip", async (_what, listed) => {
  expect((await afterReply(1, [listed])).awaited).toEqual(["n1"]);
});

test("a reply that brings many flips at once settles them all", async () => {
  const listed = Array.from({ length: 50 }, (_, at) => entry(`n${at + 1}`, "critical", `flip ${at + 1}`));
  expect((await afterReply(51, listed)).awaited).toEqual(["n51"]);
});

test("a service with no instances lists none", async () => {
  expect(await afterReply(1, null)).toEqual({ decoded: [], awaited: ["n1"] });
});
