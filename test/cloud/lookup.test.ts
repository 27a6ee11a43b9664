// Nothing here runs AWS's SDK: test/faults/cloud-join.test.ts does, where no metadata address can be reached.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { parseJoinString } from "../../src/cloud/join-string.js";
import { AddressLookup } from "../../src/cloud/lookup.js";
import { loadConfig } from "../../src/config/load.js";
import { eventually } from "../support/eventually.js";
import { fuzz } from "../support/fuzz.js";
import { ManualClock } from "../support/manual-clock.js";
import { tempDir } from "../support/temp.js";

const lookupOf = (entry: string, awsSource?: string) => new AddressLookup(entry, { port: 8301, awsSource });
const find = (entry: string) => lookupOf(entry).find(new ManualClock());

test("any tag survives quoting, in any order and spacing", () =>
  fuzz(
    fc.property(
      fc.string({ minLength: 1 }),
      fc.string(),
      fc.constantFrom("=", " = "),
      (key, value, equals) => {
        const entry = ` tag_value${equals}${JSON.stringify(value)}\n provider${equals}aws tag_key=${JSON.stringify(key)} `;
        expect(parseJoinString(entry)).toMatchObject({ tagKey: key, tagValue: value, service: "ec2" });
      },
    ),
  ));

test("however a join string is mistyped, its secret is in no message and no tag", () => {
  const whole = "provider=aws tag_key=a tag_value=b secret_access_key=s3cr3t+/x region=r access_key_id=c";
  const secretAt = whole.indexOf("secret_access_key");
  const slip = fc.tuple(fc.nat(whole.length), fc.nat(1), fc.constantFrom("", " ", '"', "=", ","));
  return fuzz(
    fc.asyncProperty(slip, fc.boolean(), async ([at, cut, added], isSplit) => {
      const text = whole.slice(0, at) + added + whole.slice(at + cut);
      const retry_join = isSplit ? [whole.slice(secretAt)] : [text];
      const shown = await loadConfig([{ name: "--join", keys: { retry_join } }]).then(
        () => JSON.stringify({ ...parseJoinString(text), credentials: undefined }),
        (error) => error.message,
      );
      expect(shown).not.toMatch(/s3c|r3t/);
    }),
    { numRuns: 500 },
  );
});

test.each([
  ["provider=gce tag_value=a", /^provider=gce is not supported.*exec=COMMAND/],
  ["provider=aws", "needs tag_key"],
  ["provider=aws tag_key=a tag_key=b", "pair 3 of the provider= string repeats a key"],
  ["provider=aws tag_key=a region=a.example/", "region must be"],
  ["provider=aws tag_key=a endpoint=ftp://a", "endpoint must be"],
  ["provider=aws tag_key=a", 'import { aws } from "tsagent/aws"'],
  ["exec=", "needs a command"],
  ["exec=sh -c 'a", "not closed"],
  ["exec=TOKEN=s3cr3t find", "takes a program"],
])("%s is refused at once", (entry, message) => {
  expect(() => lookupOf(entry)).toThrow(message);
});

test("a command's arguments may name a provider, and only its standard output counts", async () => {
  expect(await find(`exec=sh -c 'echo note >&2; printf "10.0.0.1 [::1]:9\\r\\n::2"' provider=gce`)).toEqual([
    { host: "10.0.0.1", port: 8301 },
    { host: "::1", port: 9 },
    { host: "::2", port: 8301 },
  ]);
});

test.each([
  [
    "exec=sh -c 'echo s3cr3t >&2; echo 10.0.0.1; exit 3'",
    "exec=sh: it ended with status 3. Run it by hand to see why",
  ],
  ["exec=echo s3cr3t", "exec=echo: it gave something other than IPs, each with an optional port"],
  ["exec=true s3cr3t", "exec=true: it printed no address"],
  ["exec='no-such s3cr3t'", "exec=no-such: it cannot be started: ENOENT"],
  ["exec=yes s3cr3t", "exec=yes: it printed more than 65536 bytes"],
])("%s fails without its arguments or its output", async (entry, message) => {
  await expect(find(entry)).rejects.toMatchObject({
    code: "JOIN_FAILED",
    message: `cannot look up ${message}`,
  });
});

test("a command that hangs is killed with its children", async () => {
  const clock = new ManualClock();
  const pidFile = join(tempDir(), "pid");
  const found = lookupOf(`exec=sh -c 'sleep 60 & echo $! > "$0"; wait' ${pidFile}`).find(clock);
  await eventually(() => readFileSync(pidFile, "utf8").endsWith("\n"));
  const stat = `/proc/${Number(readFileSync(pidFile, "utf8"))}/stat`;
  clock.advance(20_000);
  await expect(found).rejects.toThrow("no answer within 20s");
  await eventually(() => !existsSync(stat) || readFileSync(stat, "utf8").includes(") Z "));
});

test("retries share one answer from a cloud for 10 s", async () => {
  const clock = new ManualClock();
  const fake = 'module.exports = { answer: async () => ({ addresses: ["10.0.0.1"] }) };';
  const lookup = lookupOf("provider=aws tag_key=a", fake);
  const [first, second] = await Promise.all([lookup.find(clock), lookup.find(clock)]);
  expect(first).toEqual([{ host: "10.0.0.1", port: 8301 }]);
  expect(second).toBe(first);
  clock.advance(9_999);
  expect(await lookup.find(clock)).toBe(first);
  clock.advance(1);
  expect(await lookup.find(clock)).not.toBe(first);
});
