import { setImmediate } from "node:timers/promises";
import {
  type Emitter,
  Liquid,
  LiquidError,
  type Template as Node,
  type Token,
  toValue,
  type Variables,
} from "liquidjs";
import { didYouMean } from "../input/suggest.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import { addFilters } from "./filters.js";
import type { Kind } from "./readings.js";
import { checkSize, KINDS, type Read, refuseAsText, Scope, storedName, VARIABLES } from "./scope.js";
import { checkSyntax, hintFor } from "./syntax.js";
import { readSamples, tryEveryBranch } from "./trial.js";

const MAX_RENDER_MS = 5_000;
/** The characters and list items that filters and ranges may make in one rendering. */
const MAX_ALLOCATED = 10_000_000;
/** Gossip shares this thread, and must answer a probe within 500 ms. */
const SLICE_MS = 10;
/** These would read other files, by names that could come from the catalog, and evaluate them. */
const FILE_TAGS = ["include", "render", "layout", "block"];

const liquid = new Liquid({
  strictVariables: true,
  strictFilters: true,
  memoryLimit: MAX_ALLOCATED,
  // Asking the system for its locale would load ICU's data.
  locale: "en-US",
});
for (const tag of FILE_TAGS) delete liquid.tags[tag];
addFilters(liquid);

/** A Liquid template. Its errors name the file and line: NOT_FOUND for a missing key, and otherwise INVALID_CONFIG. */
export class Template {
  readonly #path: string;
  readonly #nodes: Node[];

  /** Also finds the misspelt names that today's catalog would not reach, such as those in a loop over no instances. */
  static compile(path: string, text: string): Template {
    if (text.trim() === "") throw new TsagentError("INVALID_CONFIG", `${path} is empty`);
    const template = new Template(path, text);
    const { globals, locals } = liquid.analyzeSync(template.#nodes, { partials: false });
    // `offset: continue` is a word of Liquid's that it reads as a variable.
    const ownNames = [...Object.keys(locals), "continue"];
    template.#checkVariables(globals, ownNames);
    template.#checkParts(ownNames);
    return template;
  }

  private constructor(path: string, text: string) {
    this.#path = path;
    try {
      this.#nodes = liquid.parse(text.replace(/\r\n?/g, "\n"));
    } catch (error) {
      throw this.#located(error);
    }
  }

  async render(read: Read, limitMs = MAX_RENDER_MS): Promise<string> {
    const scope = newScope(read, { renderLimit: limitMs });
    try {
      const output = new Output();
      await runInSlices(liquid.renderer.renderTemplates(this.#nodes, scope, output));
      return output.buffer;
    } catch (error) {
      const isUndefined =
        error instanceof LiquidError && error.originalError?.name === "InternalUndefinedVariableError";
      if (!isUndefined || scope.missingKey === undefined) throw this.#located(error);
      const problem = `the key ${JSON.stringify(scope.missingKey)} does not exist`;
      throw new TsagentError("NOT_FOUND", `${this.#placeOf(error)}: ${problem}`);
    }
  }

  /** What it may read, on any branch. A name that is worked out in rendering is undefined. */
  lookups(): { kind: Kind; name: string | undefined; place: string }[] {
    const { globals } = liquid.analyzeSync(this.#nodes, { partials: false });
    return KINDS.flatMap((kind) =>
      (globals[kind] ?? []).map(({ segments: [, name], location }) => ({
        kind,
        name:
          typeof name === "string" || typeof name === "number" ? storedName(kind, String(name)) : undefined,
        place: `${this.#path}:${location.row}`,
      })),
    );
  }

  #checkVariables(used: Variables, ownNames: string[]): void {
    const known = [...KINDS, ...ownNames];
    for (const [name, [use]] of Object.entries(used)) {
      if (known.includes(name)) continue;
      const problem = `undefined variable: ${name}.${hintFor(name) || didYouMean(name, known)}`;
      throw new TsagentError("INVALID_CONFIG", `${this.#path}:${use!.location.row}: ${problem}`);
    }
  }

  #checkParts(ownNames: string[]): void {
    const scope = newScope(readSamples, { strictVariables: false, renderLimit: MAX_RENDER_MS });
    scope.isTrial = true;
    for (const name of ownNames) scope.bottom()[name] = null;
    try {
      checkSyntax(this.#nodes);
      tryEveryBranch(this.#nodes, scope);
    } catch (error) {
      throw this.#located(error);
    }
  }

  #located(error: unknown): TsagentError {
    const problem = messageOf(error).replace(/, line:\d+, col:\d+$/, "");
    const hint = error instanceof LiquidError ? hintFor(codeAround(error.token)) : "";
    const message = hint ? `${problem.replace(/\.$/, "")}.${hint}` : problem;
    return new TsagentError("INVALID_CONFIG", `${this.#placeOf(error)}: ${message}`);
  }

  #placeOf(error: unknown): string {
    return error instanceof LiquidError ? `${this.#path}:${error.token.getPosition()[0]}` : this.#path;
  }
}

/** The tag or output in which a token lies. */
function codeAround({ input, begin }: Token): string {
  const start = Math.max(0, input.lastIndexOf("{{", begin), input.lastIndexOf("{%", begin));
  return input.slice(start).split(/%}|}}/, 1)[0]!;
}

function newScope(read: Read, options: { renderLimit: number; strictVariables?: boolean }): Scope {
  // Conditions and `default` may meet a name that is absent. Set on the engine, this would let `assign` pass one too.
  const lenient = { ...liquid.options, lenientIf: true };
  // A copy, because `increment` writes to it.
  const scope = new Scope({ ...VARIABLES }, lenient, options, { liquid });
  scope.read = read;
  return scope;
}

/** Collects the text as Liquid's own emitter does, up to the limit. */
class Output implements Emitter {
  buffer = "";
  #bytes = 0;

  write(written: unknown): void {
    const value: unknown = toValue(written);
    if (Array.isArray(value)) return value.forEach((item) => this.write(item));
    const text = String(value ?? "");
    if (text === "[object Object]" && typeof value === "object") refuseAsText();
    checkSize((this.#bytes += Buffer.byteLength(text)));
    this.buffer += text;
  }
}

/** Liquid's work is a generator that yields others, and expects their results back. This runs it with breaks. */
async function runInSlices(work: unknown): Promise<void> {
  let sliceEndsAt = performance.now() + SLICE_MS;
  const run = async (step: unknown): Promise<unknown> => {
    if (!isGenerator(step)) return step;
    let state = step.next();
    while (!state.done) {
      if (performance.now() > sliceEndsAt) {
        await setImmediate();
        sliceEndsAt = performance.now() + SLICE_MS;
      }
      state = await run(state.value).then(
        (result) => step.next(result),
        (error: unknown) => step.throw(error),
      );
    }
    return run(state.value);
  };
  await run(work);
}

function isGenerator(value: unknown): value is Generator {
  return typeof (value as Partial<Generator> | null | undefined)?.throw === "function";
}
