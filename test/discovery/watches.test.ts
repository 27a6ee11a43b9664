import { expect, test } from "vitest";
import { AUDIT_MS } from "../../src/discovery/freshness/token-audit.js";
import { MAX_LINGERING } from "../../src/discovery/watches.js";
import { RETRY_WINDOW_MS } from "../../src/rpc/retries.js";
import { TsagentError } from "../../src/runtime/errors.js";
import { waitFor } from "../../src/runtime/wait.js";
import { manualContext } from "../support/context.js";
import { watchesOver } from "../support/discovery.js";

const QUERY = { method: "Health.ServiceNodes", args: { ServiceName: "db" } };

/** A server that gives `next()` as its index, throws it if it is an error, and blocks if it is undefined. */
function watching(next: () => unknown) {
  const context = manualContext();
  const asked: unknown[] = [];
  const { watches } = watchesOver(context, async (_method, args, { signal }) => {
    asked.push(args.MinQueryIndex);
    const outcome = next();
    if (outcome instanceof Error) throw outcome;
    return outcome === undefined ? waitFor(() => () => {}, signal) : { Index: outcome, KnownLeader: true };
  });
  const states = [];
  return {
    clock: context.clock,
    watches,
    asked,
    states,
    listen: () => watches.watch(QUERY, (state) => states.push(state)),
  };
}

test("G4: a watch starts over after a fall, never blocks on 0, stays exact and limits its rate", async () => {
  const huge = 2n ** 53n + 1n;
  const script = [100, 5, 5, 0, 0, huge];
  const { clock, asked, states, listen } = watching(() => script.shift() ?? huge);
  listen();
  await clock.advanceAsync(60_000);
  expect(asked.slice(0, 7)).toEqual([0, 100, 0, 5, 0, 1, huge]);
  expect(states.map(({ reply }) => reply.Index)).toEqual([100, 5, 0, huge]);
  expect(asked.length).toBeLessThan(35);
});

test("watches of the same thing share one query, which ends with the last of them", async () => {
  const script = [7];
  const { clock, watches, asked, states, listen } = watching(() => script.shift());
  const stops = [listen()];
  await clock.advanceAsync(100);
  stops.push(listen());
  expect(asked).toEqual([0, 7]);
  expect(states).toHaveLength(2);
  stops[0]();
  expect(watches.size).toBe(1);
  stops[1]();
  expect(watches.size).toBe(0);
  await clock.advanceAsync(AUDIT_MS);
  expect(clock.pending).toBe(0);
});

test("an outage keeps the last answer and marks it stale, but one lost connection does not", async () => {
  const lost = new TsagentError("CONNECTION_FAILED", "lost");
  const script = [7, lost, 8, ...Array(6).fill(lost), 8];
  const { clock, states, listen } = watching(() => script.shift());
  listen();
  await clock.advanceAsync(30_000);
  expect(
    states.map(({ reply, staleSince, error }) => [reply.Index, staleSince !== undefined, error]),
  ).toEqual([
    [7, false, undefined],
    [8, false, undefined],
    [8, true, undefined],
    [8, true, lost],
    [8, false, undefined],
  ]);
});

test("a first answer waits out a server's rate limit for as long as a call does", async () => {
  const busy = new TsagentError("RATE_LIMITED", "try again later or against a different server");
  const script = [busy, busy, busy, 7];
  const brief = watching(() => script.shift());
  brief.listen();
  await brief.clock.advanceAsync(RETRY_WINDOW_MS);
  expect(brief.states.map(({ reply, error }) => error ?? reply.Index)).toEqual([7]);

  const lasting = watching(() => busy);
  lasting.listen();
  await lasting.clock.advanceAsync(RETRY_WINDOW_MS - 1);
  expect(lasting.states).toEqual([]);
  await lasting.clock.advanceAsync(RETRY_WINDOW_MS);
  expect(lasting.states).toMatchObject([{ error: busy }]);
});

test("a refused token loses the answer", async () => {
  const script = [7, new TsagentError("TOKEN_NOT_FOUND", "ACL not found")];
  const { clock, watches } = watching(() => script.shift());
  expect((await watches.read(QUERY)).reply.Index).toBe(7);
  await clock.advanceAsync(100);
  await expect(watches.read(QUERY)).rejects.toMatchObject({ code: "TOKEN_NOT_FOUND" });
  expect(watches.size).toBe(0);
});

test("cached reads keep a capped number of queries open, for five minutes", async () => {
  let answers = 0;
  const { clock, watches } = watching(() => (answers-- > 0 ? 1 : undefined));
  for (let name = 0; name < MAX_LINGERING + 10; name++) {
    answers = 1;
    await watches.read({ ...QUERY, args: { ServiceName: `s${name}` } });
  }
  expect(watches.size).toBe(MAX_LINGERING);
  await clock.advanceAsync(300_000);
  expect(watches.size).toBe(0);
  await clock.advanceAsync(AUDIT_MS);
  expect(clock.pending).toBe(0);
});
