// Strict JSON, as Consul reads it. JSON.parse will not do: it drops repeated keys, knows no positions, and
// its errors quote the text around the fault.
import { Block, type Entry } from "../input/document.js";
import { Scanner } from "./scanner.js";

const SPACE = /[ \t\r\n]*/y;
const NUMBER = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?(?![\w.])/y;
const WORD = /(?:true|false|null)\b/y;
const ESCAPE = /\\(?:["\\/bfnrt]|u[\da-fA-F]{4})/y;
const PLAIN_TEXT = /[ !#-[\]-\uffff]*/y;
const LOST_QUOTES = "If a shell removed the quotes, wrap the whole JSON text in single quotes";

/** A config file: one object, or nothing at all. */
export function parseJson(name: string, text: string): Block {
  const scanner = new Scanner(name, text);
  skipSpace(scanner);
  if (scanner.next === "") return new Block([]);
  if (scanner.next !== "{")
    scanner.expected('"{"', "The configuration is one JSON object. HCL belongs in a .hcl file");
  return parseJsonValue(name, text) as Block;
}

export function parseJsonValue(name: string, text: string): unknown {
  const scanner = new Scanner(name, text);
  skipSpace(scanner);
  const value = readValue(scanner);
  skipSpace(scanner);
  if (scanner.next !== "") scanner.expected("nothing more here", "Look for a stray closing bracket above");
  return value;
}

function skipSpace(scanner: Scanner): void {
  scanner.take(SPACE);
  scanner.refuseInvisible();
  if (scanner.next === "/" || scanner.next === "#")
    scanner.fail("JSON has no comments. Remove this one, or write the file in HCL");
}

function readValue(scanner: Scanner): unknown {
  if (scanner.next === "{") return readObject(scanner);
  if (scanner.next === "[") return readItems(scanner, "]", () => readValue(scanner));
  if (scanner.next === '"') return readString(scanner);
  const literal = scanner.take(NUMBER) ?? scanner.take(WORD);
  if (literal !== undefined) return JSON.parse(literal);
  scanner.expected(
    "a value",
    `Strings need double quotes, and true and false are lower case. ${LOST_QUOTES}`,
  );
}

function readObject(scanner: Scanner): Block {
  const start = scanner.place();
  const readEntry = (): Entry => {
    const place = scanner.place();
    if (scanner.next !== '"') scanner.expected("a key in double quotes", LOST_QUOTES);
    const key = readString(scanner);
    skipSpace(scanner);
    if (!scanner.take(":")) scanner.expected('":" after the key');
    skipSpace(scanner);
    return { key, value: readValue(scanner), place };
  };
  return new Block(readItems(scanner, "}", readEntry), start);
}

function readItems<T>(scanner: Scanner, close: string, readItem: () => T): T[] {
  const opened = scanner.offset++;
  const items: T[] = [];
  skipSpace(scanner);
  while (!scanner.take(close)) {
    if (scanner.next === "") scanner.fail(`this is never closed. Add the missing "${close}"`, opened);
    items.push(scanner.nested(readItem));
    const itemEnd = scanner.offset;
    skipSpace(scanner);
    const comma = scanner.offset;
    if (scanner.take(",")) {
      skipSpace(scanner);
      if (scanner.next === close) scanner.fail(`JSON allows no comma before "${close}". Remove it`, comma);
    } else if (/["{[\w]/.test(scanner.next)) {
      scanner.fail("a comma is missing after this value", itemEnd);
    } else if (scanner.next !== close && scanner.next !== "") {
      scanner.expected(`"," or "${close}"`);
    }
  }
  return items;
}

function readString(scanner: Scanner): string {
  const start = scanner.offset++;
  do scanner.take(PLAIN_TEXT);
  while (scanner.take(ESCAPE));
  if (scanner.take('"')) return JSON.parse(scanner.text.slice(start, scanner.offset)) as string;
  if (scanner.next === "\\") scanner.fail("not a JSON escape. Write a backslash as \\\\");
  if (scanner.next === "\n" || scanner.next === "")
    scanner.fail("this string has no closing quote on its line", start);
  scanner.fail("a string cannot hold a control character. Write a tab as \\t");
}
