// HCL 1, which Consul reads. It is not Terraform's HCL 2: commas and line ends between items are optional,
// keys may be quoted, and "${...}" is plain text.
import { Block, type Entry } from "../input/document.js";
import { parseJson } from "./json.js";
import { Scanner } from "./scanner.js";

const SPACE = /[ \t\r\n]+|(?:#|\/\/)[^\n]*/y;
const NAME = /[\p{L}_][\p{L}\p{Nd}_.-]*/uy;
const NUMBER = /-?(?:0[xX][\da-fA-F]+|(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)(?![\w.:])/y;
const BOOLEAN = /(?:true|false)(?![\w.-])/y;
const HEREDOC = /<<-?\w+[ \t]*\n/y;
const PLAIN_TEXT = /[^"\\\n$]+|\$(?!\{)/y;
const BYTE_ESCAPES = /(?:\\x[\da-fA-F]{2}|\\[0-3][0-7]{2})+/y;
const CODE_POINT_ESCAPE = /\\u[\da-fA-F]{4}|\\U00(?:0[\da-fA-F]|10)[\da-fA-F]{4}/y;
const LETTER_ESCAPE = /\\[abfnrtv\\"]/y;
const ESCAPED: Record<string, string> = { a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

export function parseHcl(name: string, text: string): Block {
  // Consul's HCL parser also accepts JSON (hcl.Parse).
  if (text.trimStart().startsWith("{")) return parseJson(name, text);
  const scanner = new Scanner(name, text);
  const entries = readEntries(scanner);
  if (scanner.next !== "") scanner.fail('this "}" closes nothing. Remove it');
  return new Block(entries);
}

function skipSpace(scanner: Scanner): void {
  for (;;) {
    if (scanner.take(SPACE)) continue;
    if (!scanner.take("/*")) return scanner.refuseInvisible();
    const end = scanner.text.indexOf("*/", scanner.offset);
    if (end < 0) scanner.fail('this comment is never closed. Add the missing "*/"', scanner.offset - 2);
    scanner.offset = end + 2;
  }
}

function readEntries(scanner: Scanner): Entry[] {
  const entries: Entry[] = [];
  for (skipSpace(scanner); scanner.next !== "" && scanner.next !== "}"; skipSpace(scanner)) {
    entries.push(readEntry(scanner, false));
    skipSpace(scanner);
    scanner.take(",");
  }
  return entries;
}

/** `key = value`, `key { ... }`, or `key "label" { ... }`, which is short for two nested blocks. */
function readEntry(scanner: Scanner, isLabel: boolean): Entry {
  const place = scanner.place();
  const key = scanner.next === '"' ? readString(scanner) : (scanner.take(NAME) ?? scanner.expected("a key"));
  const keyEnd = scanner.offset;
  skipSpace(scanner);
  if (scanner.next === "{") return { key, value: readBlock(scanner), place };
  if (!isLabel && scanner.take("=")) {
    skipSpace(scanner);
    return { key, value: readValue(scanner), place };
  }
  if (scanner.next === ":") scanner.fail('HCL puts "=" between a key and its value, not ":"');
  const labelFollows = /["\p{L}_]/u.test(scanner.next);
  const lineHasEnded = scanner.text.slice(keyEnd, scanner.offset).includes("\n");
  if (isLabel && (!labelFollows || lineHasEnded))
    scanner.fail('expected "{" here, or "=" after the key', keyEnd);
  if (!labelFollows) scanner.fail('expected "=" or "{" after the key', keyEnd);
  return { key, value: new Block([scanner.nested(() => readEntry(scanner, true))]), place };
}

function readBlock(scanner: Scanner): Block {
  const opened = scanner.offset++;
  const entries = scanner.nested(() => readEntries(scanner));
  if (!scanner.take("}")) scanner.fail('this is never closed. Add the missing "}"', opened);
  return new Block(entries, scanner.place(opened));
}

function readValue(scanner: Scanner): unknown {
  if (scanner.next === "{") return readBlock(scanner);
  if (scanner.next === "[") return scanner.nested(() => readList(scanner));
  if (scanner.next === '"') return readString(scanner);
  if (scanner.next === "<") return readHeredoc(scanner);
  const word = scanner.take(BOOLEAN);
  if (word) return word === "true";
  const number = scanner.take(NUMBER);
  if (!number) scanner.expected("a value", "Strings need double quotes, and true and false are lower case");
  const digits = number.replace("-", "");
  const isOctal = /^0[0-7]+$/.test(digits);
  const magnitude = Number(isOctal ? `0o${digits}` : digits);
  return number.startsWith("-") ? -magnitude : magnitude;
}

function readList(scanner: Scanner): unknown[] {
  const opened = scanner.offset++;
  const items: unknown[] = [];
  for (skipSpace(scanner); !scanner.take("]"); skipSpace(scanner)) {
    if (scanner.next === "") scanner.fail('this is never closed. Add the missing "]"', opened);
    items.push(readValue(scanner));
    const itemEnd = scanner.offset;
    skipSpace(scanner);
    if (!scanner.take(",") && scanner.next !== "]")
      scanner.fail('a comma or "]" is missing after this value', itemEnd);
  }
  return items;
}

function readString(scanner: Scanner): string {
  const start = scanner.offset++;
  let value = "";
  while (!scanner.take('"')) {
    if (scanner.next === "" || scanner.next === "\n")
      scanner.fail("this string has no closing quote on its line", start);
    value +=
      scanner.take(PLAIN_TEXT) ?? (scanner.next === "$" ? readInterpolation(scanner) : readEscape(scanner));
  }
  return value;
}

/** Kept as written. Quotes and line ends inside the braces do not end the string. */
function readInterpolation(scanner: Scanner): string {
  const start = scanner.offset++;
  let depth = 0;
  do {
    if (scanner.next === "") scanner.fail('this "${" is never closed. Add the missing "}"', start);
    if (scanner.next === "{") depth++;
    if (scanner.next === "}") depth--;
    scanner.offset++;
  } while (depth > 0);
  return scanner.text.slice(start, scanner.offset);
}

function readEscape(scanner: Scanner): string {
  const letter = scanner.take(LETTER_ESCAPE)?.slice(1);
  if (letter) return ESCAPED[letter] ?? letter;
  const codePoint = scanner.take(CODE_POINT_ESCAPE);
  if (codePoint) return String.fromCodePoint(parseInt(codePoint.slice(2), 16));
  const escapes = scanner.take(BYTE_ESCAPES) ?? scanner.fail("not an HCL escape. Write a backslash as \\\\");
  const toByte = (digits: string): number => Number(digits.startsWith("x") ? `0${digits}` : `0o${digits}`);
  return Buffer.from(escapes.split("\\").slice(1).map(toByte)).toString();
}

function readHeredoc(scanner: Scanner): string {
  const start = scanner.offset;
  const opener = scanner.take(HEREDOC) ?? scanner.expected("a heredoc such as <<EOF, with nothing after it");
  const marker = opener.replace(/^<<-?/, "").trimEnd();
  const lines: string[] = [];
  for (;;) {
    const line = scanner.take(/[^\n]*\n?/y);
    if (!line)
      scanner.fail("this heredoc is never closed. End it with its marker on a line of its own", start);
    if (line.trim() !== marker) {
      lines.push(line);
      continue;
    }
    // After "<<-", the closing marker's indent comes off the lines, if all of them have it.
    const indent = line.slice(0, line.indexOf(marker));
    const unindent = opener.startsWith("<<-") && lines.every((each) => each.startsWith(indent));
    return lines.map((each) => (unindent ? each.slice(indent.length) : each)).join("");
  }
}
