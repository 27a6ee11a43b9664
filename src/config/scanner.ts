import { TsagentError } from "../runtime/errors.js";
import type { Place } from "../input/document.js";

const MAX_NESTING = 64;

/** A cursor over a config file. Its errors give a position and never the text, which may be a secret. */
export class Scanner {
  offset = 0;
  #depth = 0;

  constructor(
    readonly name: string,
    readonly text: string,
  ) {}

  /** The character at the cursor, or "" at the end. */
  get next(): string {
    return this.text.charAt(this.offset);
  }

  /** Moves past `expected` if it comes next. A pattern must be sticky. */
  take(expected: string | RegExp): string | undefined {
    let found: string | undefined;
    if (typeof expected === "string") {
      if (this.text.startsWith(expected, this.offset)) found = expected;
    } else {
      expected.lastIndex = this.offset;
      found = expected.exec(this.text)?.[0];
    }
    this.offset += found?.length ?? 0;
    return found;
  }

  place(offset = this.offset): Place {
    return () => {
      const lines = this.text.slice(0, offset).split("\n");
      return `${this.name}:${lines.length}:${lines.at(-1)!.length + 1}`;
    };
  }

  fail(problem: string, offset = this.offset): never {
    throw new TsagentError("INVALID_CONFIG", `${this.place(offset)()}: ${problem}`);
  }

  /** Fails at the cursor. A wrong character that is hard to see, such as a curly quote, is pointed out. */
  expected(what: string, otherwise = ""): never {
    let fix = otherwise;
    if (this.next === "") fix = "The text ends here";
    else if (this.next === "'") fix = "Strings take double quotes, not single ones";
    else if (/[\u2018-\u201f]/.test(this.next)) fix = 'Replace the curly quote with a straight one (")';
    else if (/[^\n\t -~]/.test(this.next) && !/[\p{L}\p{N}]/u.test(this.next)) fix = this.#removal;
    this.fail(`expected ${what}${fix && `. ${fix}`}`);
  }

  /** For the end of white space, which to the eye goes on over a no-break space from a web page. */
  refuseInvisible(): void {
    if (/[\p{Z}\p{Cf}\p{Cc}]/u.test(this.next)) this.fail(`this is not an ordinary space. ${this.#removal}`);
  }

  get #removal(): string {
    return `Remove the character U+${this.next.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  }

  nested<T>(parse: () => T): T {
    if (++this.#depth > MAX_NESTING) this.fail(`nested more than ${MAX_NESTING} levels deep`);
    const value = parse();
    this.#depth--;
    return value;
  }
}
