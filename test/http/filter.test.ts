import { expect, test } from "vitest";
import { applyFilter } from "../../src/http/filter/compile.js";

// What each operator selects is compared with Consul in test/interop/http.
const type = { ID: "text", notes: "text", Port: "integer", Meta: { "*": "text" } } as const;
const select = (source: string, items: object[] = []) => applyFilter(source, type, items);

test.each([
  ["ID", "expected ==, !=, in, contains, matches or is empty at column 3"],
  ["ID == ", "expected a name, a number or a quoted string at column 6"],
  ["(ID == a", 'expected ")" at column 9'],
  ["ID == a b", 'expected "and", "or" or the end at column 8'],
  ['ID matches "\\d"', "backticks need no escapes"],
  ["ID matches `(`", "Failed to compile regular expression"],
  ["Meta.a.b == c", 'Selector "Meta.a.b" is not valid'],
  ["constructor == c", 'Selector "constructor" is not valid'],
  ["Port == x", 'Failed to coerce value "x" for selector "Port"'],
  ["Port is empty", 'Invalid match operator for selector "Port"'],
  ["(".repeat(10_000), "at most 64 levels of nesting"],
  ["not ".repeat(10_000), "at most 64 levels of nesting"],
])("mistake %# is named, even with nothing to filter", (source, message) => {
  expect(() => select(source)).toThrow(message);
});

test("a name may start with a keyword, and quoted text has Go's escapes", () => {
  const item = { notes: 'A\t"é' };
  expect(select('notes == "\\x41\\t\\"\\u00e9"', [item, {}])).toEqual([item]);
});

test("a map has only its own keys", () => {
  expect(select("constructor in Meta or Meta.toString contains f", [{ Meta: {} }])).toEqual([]);
});

test("a pattern that would backtrack for hours is stopped", () => {
  expect(() => select("ID matches `^(a+)+$`", [{ ID: `${"a".repeat(60)}!` }])).toThrow("took more than");
});
