import { messageOf, TsagentError } from "../../runtime/errors.js";

/** JSON in which 64-bit integers stay exact: KV flags and event indexes exceed 2^53, and locks depend on them. */

const PRETTY_INDENT = "    ";

/** Writes a BigInt as a plain number. */
export function stringifyJson(value: unknown, pretty = false): string {
  const indent = pretty ? PRETTY_INDENT : "";
  try {
    return JSON.stringify(value, null, indent);
  } catch {
    // `JSON.stringify` throws on a BigInt. That is rare, so catching it is cheaper than searching for one first.
    return write(value, indent, pretty ? "\n" : "");
  }
}

function write(value: unknown, indent: string, margin: string): string {
  if (typeof value === "bigint") return String(value);
  if (typeof value !== "object" || value === null) return JSON.stringify(value) ?? "null";
  const inner = margin + indent;
  const enclose = (open: string, items: string[], close: string): string =>
    items.length === 0 ? open + close : open + inner + items.join(`,${inner}`) + margin + close;
  if (Array.isArray(value)) {
    const items = value.map((item) => write(item, indent, inner));
    return enclose("[", items, "]");
  }
  const fields = Object.entries(value)
    .filter(([, field]) => field !== undefined)
    .map(([key, field]) => `${JSON.stringify(key)}${indent ? ": " : ":"}${write(field, indent, inner)}`);
  return enclose("{", fields, "}");
}

const MAY_BE_INEXACT = /\d{16}/;
/** Matches a JSON string, with the colon after it if it is a key, or a number. */
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?|-?\d[\d.eE+-]*/g;
/** Longer integers fit no field of Consul's, and converting them takes more than linear time. */
const WIDE_INTEGER = /^-?\d{16,20}$/;

/** Reads an integer beyond 2^53 as a BigInt. */
export function parseJson(text: string): unknown {
  try {
    const value: unknown = JSON.parse(text);
    return MAY_BE_INEXACT.test(text) ? JSON.parse(text.replace(TOKEN, tag), untag) : value;
  } catch (error) {
    // V8 quotes the text around the fault, which may hold a token.
    const reason = messageOf(error).replace(/, (\.\.\.)?".*/s, "");
    throw new TsagentError("INVALID_ARGUMENT", `the body is not valid JSON: ${reason}`);
  }
}

/** Quotes a wide integer behind a marker letter. String values get another letter, to keep the two apart. */
function tag(token: string, colon: string | undefined): string {
  if (token.startsWith('"')) return colon === undefined ? `"s${token.slice(1)}` : token;
  return WIDE_INTEGER.test(token) && !Number.isSafeInteger(Number(token)) ? `"n${token}"` : token;
}

function untag(_key: string, value: unknown): unknown {
  if (typeof value !== "string") return value;
  return value.startsWith("n") ? BigInt(value.slice(1)) : value.slice(1);
}
