import { TsagentError } from "../../runtime/errors.js";

/** The syntax of Consul's `?filter=`. `contains` is `in` with its sides swapped. */
export type Expression =
  { kind: "and" | "or"; terms: Expression[] } | { kind: "not"; term: Expression } | Comparison;

export interface Comparison {
  kind: "equal" | "in" | "matches" | "empty";
  negated: boolean;
  selector: string[];
  value: string;
}

const MAX_FILTER_DEPTH = 64;

/** A word ends at a space, a bracket or the end, so `not` does not match the start of `notes`. */
const keyword = (words: string): RegExp => new RegExp(`\\s*${words.replaceAll(" ", "\\s+")}(?![\\w.[])`, "y");

const OR = keyword("or");
const AND = keyword("and");
const NOT = keyword("not");
const OPEN = /\s*\(/y;
const CLOSE = /\s*\)/y;
const END = /\s*$/y;
const NAME = /\s*([a-zA-Z]\w*)/y;
const DOTTED_NAME = /\.([a-zA-Z]\w*)/y;
const OPEN_INDEX = /\[/y;
const CLOSE_INDEX = /\s*\]/y;
const NUMBER = /\s*(-?(?:0|[1-9]\d*)(?:\.\d+)?)(?=[\s)]|$)/y;
const RAW_STRING = /\s*`([^`]*)`/y;
const QUOTED_STRING = /\s*"([^"\\]*(?:\\.[^"\\]*)*)"/y;

const OPERATORS: { token: RegExp; kind: Comparison["kind"]; negated: boolean; valueFirst?: true }[] = [
  { token: /\s*==/y, kind: "equal", negated: false },
  { token: /\s*!=/y, kind: "equal", negated: true },
  { token: keyword("is empty"), kind: "empty", negated: false },
  { token: keyword("is not empty"), kind: "empty", negated: true },
  { token: keyword("contains"), kind: "in", negated: false },
  { token: keyword("not contains"), kind: "in", negated: true },
  { token: keyword("matches"), kind: "matches", negated: false },
  { token: keyword("not matches"), kind: "matches", negated: true },
  { token: keyword("in"), kind: "in", negated: false, valueFirst: true },
  { token: keyword("not in"), kind: "in", negated: true, valueFirst: true },
];

const ESCAPE = /\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U000[\da-fA-F]{5}|[0-3][0-7]{2}|.)/g;
const ESCAPED_LETTERS = new Map([...'abfnrtv\\"'].map((letter, at) => [letter, '\x07\b\f\n\r\t\v\\"'[at]!]));

export function parseFilter(source: string): Expression {
  return new Parser(source).whole();
}

class Parser {
  readonly #source: string;
  #at = 0;

  constructor(source: string) {
    this.#source = source;
  }

  whole(): Expression {
    const expression = this.#disjunction(0);
    if (this.#take(END) === undefined) throw this.#expected('"and", "or" or the end');
    return expression;
  }

  #disjunction(depth: number): Expression {
    return this.#series("or", OR, () => this.#series("and", AND, () => this.#term(depth)));
  }

  #series(kind: "and" | "or", separator: RegExp, next: () => Expression): Expression {
    const terms = [next()];
    while (this.#take(separator) !== undefined) terms.push(next());
    return terms.length === 1 ? terms[0]! : { kind, terms };
  }

  #term(depth: number): Expression {
    if (depth > MAX_FILTER_DEPTH) throw this.#expected(`at most ${MAX_FILTER_DEPTH} levels of nesting`);
    if (this.#take(NOT) !== undefined) return { kind: "not", term: this.#term(depth + 1) };
    if (this.#take(OPEN) === undefined) return this.#comparison();
    const inner = this.#disjunction(depth + 1);
    if (this.#take(CLOSE) === undefined) throw this.#expected('")"');
    return inner;
  }

  #comparison(): Comparison {
    const left = this.#selector() ?? this.#value();
    const operator = OPERATORS.find(({ token }) => this.#take(token) !== undefined);
    if (!operator) throw this.#expected("==, !=, in, contains, matches or is empty");
    const { kind, negated, valueFirst } = operator;
    if (valueFirst) {
      const selector = this.#selector();
      if (!selector) throw this.#expected("a selector");
      return { kind, negated, selector, value: typeof left === "string" ? left : left.join(".") };
    }
    if (typeof left === "string") throw this.#expected("a selector before the operator");
    return { kind, negated, selector: left, value: kind === "empty" ? "" : this.#value() };
  }

  #selector(): string[] | undefined {
    const path: string[] = [];
    for (let step = this.#take(NAME); step !== undefined; step = this.#take(DOTTED_NAME) ?? this.#index()) {
      path.push(step);
    }
    return path.length > 0 ? path : undefined;
  }

  #index(): string | undefined {
    if (this.#take(OPEN_INDEX) === undefined) return undefined;
    const key = this.#string();
    if (key === undefined || this.#take(CLOSE_INDEX) === undefined) throw this.#expected('["key"]');
    return key;
  }

  /** A bare word is text, not a second selector. */
  #value(): string {
    const value = this.#selector()?.join(".") ?? this.#take(NUMBER) ?? this.#string();
    if (value === undefined) throw this.#expected("a name, a number or a quoted string");
    return value;
  }

  #string(): string | undefined {
    return (
      this.#take(RAW_STRING) ?? this.#take(QUOTED_STRING)?.replace(ESCAPE, (_, code) => this.#unescape(code))
    );
  }

  #unescape(code: string): string {
    if (/^[xuU]./.test(code)) return String.fromCodePoint(parseInt(code.slice(1), 16));
    if (code.length === 3) return String.fromCharCode(parseInt(code, 8));
    const letter = ESCAPED_LETTERS.get(code);
    if (letter === undefined)
      throw this.#expected(`no \\${code} in a quoted string (backticks need no escapes)`);
    return letter;
  }

  /** Consumes `token` if it comes next, and gives its group or else its text. */
  #take(token: RegExp): string | undefined {
    token.lastIndex = this.#at;
    const match = token.exec(this.#source);
    if (!match) return undefined;
    this.#at = token.lastIndex;
    return match[1] ?? match[0];
  }

  #expected(what: string): TsagentError {
    return new TsagentError("MALFORMED", `Invalid filter: expected ${what} at column ${this.#at + 1}`);
  }
}
