import { TsagentError } from "../../runtime/errors.js";
import { compilePattern, withMatchTimeout } from "../../runtime/pattern.js";
import { parseGoBoolean } from "../../codec/go-boolean.js";
import { type Comparison, type Expression, parseFilter } from "./parse.js";

/** What a selector may reach. In a struct, the field `*` stands for any key and makes it a map. */
export type FieldType = "text" | "integer" | "boolean" | "texts" | { readonly [field: string]: FieldType };

type Predicate = (item: unknown) => boolean;

/** The items that `source` selects. A bad expression throws MALFORMED even when there are none to try it on. */
export function applyFilter<Item>(source: string | undefined, type: FieldType, items: Item[]): Item[] {
  if (source === undefined) return items;
  const selects = compile(parseFilter(source), type);
  const select = (): Item[] => items.filter(selects);
  return source.includes("matches") ? withMatchTimeout(select) : select();
}

function compile(expression: Expression, type: FieldType): Predicate {
  switch (expression.kind) {
    case "and":
    case "or": {
      const terms = expression.terms.map((term) => compile(term, type));
      const quantifier = expression.kind === "and" ? "every" : "some";
      return (item) => terms[quantifier]((term) => term(item));
    }
    case "not": {
      const term = compile(expression.term, type);
      return (item) => !term(item);
    }
    default:
      return compileComparison(expression, type);
  }
}

function compileComparison(comparison: Comparison, root: FieldType): Predicate {
  const { kind, selector, negated } = comparison;
  const type = typeAt(root, selector);
  const holds = testFor(comparison, type);
  if (!holds) throw invalid(`Invalid match operator for selector "${selector.join(".")}"`);
  const inMap = selector.some((_, depth) => isMap(typeAt(root, selector.slice(0, depth))));
  return (item) => {
    const value = selector.reduce(fieldOf, item);
    if (value !== undefined || !inMap) return holds(value) !== negated;
    // Consul's result for a key that the map lacks. Both `matches` and `not matches` are then true.
    return kind === "matches" || (kind === "empty") !== negated;
  };
}

function fieldOf(value: unknown, field: string): unknown {
  const fields = (value ?? {}) as Record<string, unknown>;
  return Object.hasOwn(fields, field) ? fields[field] : undefined;
}

function isMap(type: FieldType): boolean {
  return typeof type === "object" && "*" in type;
}

function typeAt(root: FieldType, selector: string[]): FieldType {
  return selector.reduce((type, field, depth) => {
    const next = typeof type === "object" ? (fieldOf(type, field) ?? type["*"]) : undefined;
    if (!next) throw invalid(`Selector "${selector.slice(0, depth + 1).join(".")}" is not valid`);
    return next as FieldType;
  }, root);
}

/** Undefined when the operator does not apply to the type. An absent field is Go's zero value. */
function testFor({ kind, value: wanted, selector }: Comparison, type: FieldType): Predicate | undefined {
  if (type === "texts" || isMap(type)) {
    const members = (value: unknown): unknown[] => (Array.isArray(value) ? value : Object.keys(value ?? {}));
    if (kind === "in") return (value) => members(value).includes(wanted);
    return kind === "empty" ? (value) => members(value).length === 0 : undefined;
  }
  if (type === "text") {
    if (kind === "in") return (value = "") => (value as string).includes(wanted);
    if (kind === "matches") {
      const pattern = compilePattern(wanted);
      return (value = "") => pattern.test(value as string);
    }
    return kind === "equal" ? (value = "") => value === wanted : undefined;
  }
  if (kind !== "equal" || typeof type === "object") return undefined;
  const coerced = type === "boolean" ? parseGoBoolean(wanted) : parseInteger(wanted);
  if (coerced === undefined) {
    throw invalid(`Failed to coerce value ${JSON.stringify(wanted)} for selector "${selector.join(".")}"`);
  }
  return (value = 0) => Number(value) === Number(coerced);
}

function parseInteger(text: string): number | undefined {
  return /^[+-]?\d+$/.test(text) ? Number(text) : undefined;
}

function invalid(message: string): TsagentError {
  return new TsagentError("MALFORMED", message);
}
