import * as fs from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkReplaceable, replaceFile } from "../../src/templates/destination.js";
import { tempDir } from "../support/temp.js";

test("a file keeps its mode and owner, and one who has it open still reads the old text", async () => {
  const folder = tempDir();
  const path = join(folder, "a.conf");
  fs.writeFileSync(path, "old");
  fs.chmodSync(path, 0o660);
  if (process.getuid!() === 0) fs.chownSync(path, 101, 102);
  const { mode, uid, gid } = fs.statSync(path);
  const reader = fs.openSync(path, "r");

  await checkReplaceable(path);
  expect(await replaceFile(path, "new")).toBe(true);
  expect([fs.readFileSync(reader, "utf8"), fs.readFileSync(path, "utf8")]).toEqual(["old", "new"]);
  fs.closeSync(reader);
  expect(fs.statSync(path)).toMatchObject({ mode, uid, gid });
  expect(fs.readdirSync(folder)).toEqual(["a.conf"]);
});

test("the same text leaves the file alone", async () => {
  const path = join(tempDir(), "a.conf");
  expect(await replaceFile(path, "")).toBe(true);
  await replaceFile(path, "é");
  const { ino } = fs.statSync(path);
  expect(await replaceFile(path, "é")).toBe(false);
  expect(fs.statSync(path).ino).toBe(ino);
});

test("a symbolic link stays one, even before its file exists", async () => {
  const folder = tempDir();
  fs.symlinkSync("real", join(folder, "link"));
  for (const text of ["first", "second"]) {
    await replaceFile(join(folder, "link"), text);
    expect(fs.readFileSync(join(folder, "real"), "utf8")).toBe(text);
  }
});

test.each([
  [".", "it is not a regular file"],
  ["absent/a.conf", "its directory does not exist"],
])("%s is refused at the start", async (name, reason) => {
  await expect(checkReplaceable(join(tempDir(), name))).rejects.toThrow(reason);
});
