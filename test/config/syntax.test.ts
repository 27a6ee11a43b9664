import { describe, expect, test } from "vitest";
import { parseHcl } from "../../src/config/hcl.js";
import { parseJson } from "../../src/config/json.js";
import { plain } from "./samples.js";

describe("G1: a fault in JSON gets its place and the likely fix", () => {
  test.each([
    ['{\n  "a": 1\n  "b": 2\n}', "a.json:2:9: a comma is missing after this value"],
    ['{"a": [1, 2,]}', 'a.json:1:12: JSON allows no comma before "]". Remove it'],
    ["{datacenter: east}", /1:2: expected a key in double quotes. If a shell removed the quotes/],
    ['{"a": east}', /1:7: expected a value. Strings need double quotes/],
    ['{"a": 10.0.0.1}', /1:7: expected a value/],
    ["{'a': 1}", /1:2: .*double quotes, not single ones/],
    ["{“a”: 1}", /1:2: .*curly quote/],
    ['{"a":\u00a01}', /1:6: .*Remove the character U\+00A0/],
    ['{"a": 1\u00a0}', /1:8: .*Remove the character U\+00A0/],
    ['{\n  // why\n  "a": 1}', /2:3: JSON has no comments/],
    ['{"a": {"b": 1}', /1:1: this is never closed. Add the missing "}"/],
    ['{"a": 1}}', /1:9: .*stray closing bracket/],
    ['{"a": "C:\\consul"}', /1:10: not a JSON escape/],
    ['{"a": "open\n}', /1:7: this string has no closing quote/],
    ['{"a" = 1}', /1:6: expected ":"/],
    ['datacenter = "east"', /1:1: .*HCL belongs in a .hcl file/],
    [`{"a": ${"[".repeat(100_000)}`, /nested more than 64 levels/],
  ])("case %#", (text, message) => {
    expect(() => parseJson("a.json", text)).toThrow(message);
  });
});

describe("HCL 1", () => {
  test.each([
    ['a = 1 b = "x", c = true', { a: 1, b: "x", c: true }],
    ['"quoted key" = -1.5e2', { "quoted key": -150 }],
    ["a = 0x1F\nb = 0660\nc = 0", { a: 31, b: 432, c: 0 }],
    ["a = [\n  1, # one\n  2, // two\n  /* three */\n]", { a: [1, 2] }],
    ['a "b" c { d = 1 }', { a: { b: { c: { d: 1 } } } }],
    ["a = { b = [{ c = [] }] }", { a: { b: [{ c: [] }] } }],
    ['a = "${env("X")} costs $5"', { a: '${env("X")} costs $5' }],
    ['a = "\\t\\"\\\\\\u00e9\\xc3\\xa9\\101\\U0001F600"', { a: '\t"\\ééA😀' }],
    ["a = <<EOF\n  x\n# y\nEOF\nb = 1", { a: "  x\n# y\n", b: 1 }],
    ["a = <<-EOF  \n    x\n  y\n  EOF", { a: "  x\ny\n" }],
    ['{"a": 1}', { a: 1 }],
    ["# nothing", {}],
  ])("reads %j", (text, expected) => {
    expect(plain(parseHcl("a.hcl", text))).toEqual(expected);
  });

  test.each([
    ['a = ["x"\n  "y"]', 'a.hcl:1:9: a comma or "]" is missing after this value'],
    ["a = east", /1:5: expected a value. Strings need double quotes/],
    ["a = 10s", /1:5: expected a value/],
    ["a: 1", /1:2: HCL puts "=" between/],
    ["a\u00a0= 1", /1:2: .*Remove the character U\+00A0/],
    ['a = ["x"\u200b]', /1:9: .*Remove the character U\+200B/],
    ["a 1", /1:2: expected "=" or "{"/],
    ['a "x"\nb = 1', /1:6: expected "{" here, or "=" after the key/],
    ["a {\n  b = 1\n", /1:3: this is never closed/],
    ["a = 1\n}", /2:1: this "}" closes nothing/],
    ["a = 'x'", /not single ones/],
    ["a = <<EOF\nx\n", /1:5: this heredoc is never closed/],
    ["/* a = 1", /1:1: this comment is never closed/],
    ["a {".repeat(100_000), /nested more than 64 levels/],
    ["a ".repeat(100_000), /nested more than 64 levels/],
  ])("G1: refuses case %#", (text, message) => {
    expect(() => parseHcl("a.hcl", text)).toThrow(message);
  });
});
