import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openLogFile } from "../../src/cli/log-file.js";
import { Log } from "../../src/cli/log.js";
import { table } from "../../src/cli/output.js";
import { folderOf } from "../config/samples.js";
import { ManualClock } from "../support/manual-clock.js";

const FORGERY = "a\n2026-01-01T00:00:00.000Z [ERROR] forged\r\x1b[2K\x85\u2028\u202e";

async function monitored(json: boolean, level = "info") {
  const log = await Log.open({ level: "error", json: false }, "stderr");
  const lines: string[] = [];
  const cancel = log.subscribe({ level, json, write: (line) => lines.push(line) });
  return { logger: log.logger, lines, cancel };
}

test("a text line has the time, the level, the message and the fields", async () => {
  const { logger, lines } = await monitored(false);
  logger.warn({ node: "web-1", reason: "two words", count: 2, error: new Error("no") }, "it happened");
  expect(lines).toEqual([
    expect.stringMatching(
      /^\d{4}-\S+Z \[WARN\] {2}it happened: node=web-1 reason="two words" count=2 error=no\n$/,
    ),
  ]);
});

test.each([false, true])("a peer's text cannot forge a line (JSON: %s)", async (json) => {
  const { logger, lines } = await monitored(json);
  logger.info({ node: FORGERY, tags: { [FORGERY]: FORGERY }, [FORGERY]: 1 }, FORGERY);
  expect(lines).toEqual([expect.stringMatching(/^[ -~]+\n$/)]);
  if (json)
    expect(JSON.parse(lines[0])).toMatchObject({ "@level": "info", "@message": FORGERY, node: FORGERY });
});

test("nor a row of a table", () => {
  expect(table([[FORGERY, "alive"]])).toMatch(/^[ -~]+$/);
});

test("a monitor gets its own level, for as long as it listens", async () => {
  const { logger, lines, cancel } = await monitored(true, "debug");
  logger.debug({}, "heard");
  cancel();
  logger.debug({}, "unheard");
  expect(lines.map((line) => JSON.parse(line)["@message"])).toEqual(["heard"]);
});

test("log files rotate by size and age, and only our own old ones are removed", async () => {
  const folder = folderOf({ "consul-notes.log": "keep" });
  const clock = new ManualClock();
  const write = await openLogFile(
    { path: `${folder}/`, rotateBytes: 4, rotateMs: 1_000, maxFiles: 2 },
    clock,
  );
  for (const line of ["aaaa", "bb", "bb", "c"]) await write(Buffer.from(line));
  clock.advance(1_000);
  await write(Buffer.from("d"));
  const contents = readdirSync(folder)
    .sort()
    .map((name) => readFileSync(join(folder, name), "utf8"));
  expect(contents).toEqual(["bbbb", "c", "d", "keep"]);
});
