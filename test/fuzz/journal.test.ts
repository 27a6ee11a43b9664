import fc from "fast-check";
import { expect, test } from "vitest";
import { formatLine, HEADER, parseJournal } from "../../src/store/journal-format.js";
import { hasCode } from "../../src/runtime/errors.js";
import { fuzz, mutationsOf } from "../support/fuzz.js";

const written = { a: "one", b: "two\n", c: "three" };
const file =
  HEADER +
  Object.entries(written)
    .map((edit) => formatLine([edit]))
    .join("");

test("a damaged state file yields only what was written", () => {
  fuzz(
    fc.property(mutationsOf([Buffer.from(file)]), (bytes) => {
      try {
        return [...parseJournal(bytes.toString()).contents.entries].every(
          ([key, value]) => written[key] === value,
        );
      } catch (error) {
        return hasCode(error, "STORAGE_FAILED");
      }
    }),
  );
  expect(parseJournal(file).contents.entries).toEqual(new Map(Object.entries(written)));
});
