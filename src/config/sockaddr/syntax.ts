// The syntax of Go's text/template, less `define`, `template`, `block`, `break` and `continue`.
import { TsagentError } from "../../runtime/errors.js";

export type Operand =
  | { kind: "constant"; value: string | number | boolean }
  /** Also the dot, whose name is ".". */
  | { kind: "variable"; name: string; field?: string }
  | { kind: "function"; name: string }
  | { kind: "pipeline"; pipeline: Pipeline };

export interface Pipeline {
  /** The variables before `:=` or `=`. */
  targets: string[];
  declares: boolean;
  /** Each is a function with its arguments, or one value. Its result is the last argument of the next. */
  commands: Operand[][];
}

export interface Control {
  kind: "if" | "with" | "range";
  pipeline: Pipeline;
  body: Part[];
  otherwise: Part[];
}

export type Part = { kind: "text"; text: string } | { kind: "action"; pipeline: Pipeline } | Control;

const MAX_DEPTH = 32;
const OPEN = /\{\{(-\s)?/g;
const COMMENT = /\/\*[^]*?\*\//y;
const TOKEN = /\s+-\}\}|\s*(?:\}\}|"(?:[^"\\\n]|\\.)*"|`[^`]*`|:=|[|(),=]|[+-]?[\w.$]+)/y;

export function fail(problem: string): never {
  throw new TsagentError("INVALID_CONFIG", `in the template, ${problem}`);
}

/** Text, or the tokens between a pair of braces. */
type Piece = string | string[];

function piecesOf(template: string): Piece[] {
  const pieces: Piece[] = [];
  let position = 0;
  let trimsNext = false;
  for (;;) {
    OPEN.lastIndex = position;
    const open = OPEN.exec(template);
    const text = template.slice(position, open?.index);
    const started = trimsNext ? text.trimStart() : text;
    pieces.push(open?.[1] ? started.trimEnd() : started);
    if (!open) return pieces;

    COMMENT.lastIndex = OPEN.lastIndex;
    const isComment = COMMENT.test(template);
    TOKEN.lastIndex = isComment ? COMMENT.lastIndex : OPEN.lastIndex;
    const tokens: string[] = [];
    do tokens.push(TOKEN.exec(template)?.[0].trim() ?? fail('expected a function, a value, "|" or "}}"'));
    while (!/^-?\}\}$/.test(tokens.at(-1)!));
    trimsNext = tokens.pop() === "-}}";
    position = TOKEN.lastIndex;
    if (!isComment) pieces.push(tokens);
    else if (tokens.length > 0) fail("a comment needs braces of its own");
  }
}

function unquoted(token: string): string {
  if (token.startsWith("`")) return token.slice(1, -1);
  const escapes: Record<string, string> = { '"': '"', "\\": "\\", n: "\n", t: "\t" };
  return token.slice(1, -1).replace(/\\(.)/g, (whole, letter: string) => escapes[letter] ?? whole);
}

/** This and the next take what they read off `tokens`. */
function readOperand(tokens: string[], depth: number): Operand {
  const token = tokens.shift()!;
  if (token === "(") {
    const pipeline = readPipeline(tokens, depth + 1);
    return tokens.shift() === ")" ? { kind: "pipeline", pipeline } : fail('a "(" is not closed');
  }
  if (/^["`]/.test(token)) return { kind: "constant", value: unquoted(token) };
  if (/^[+-]?\d{1,15}$/.test(token)) return { kind: "constant", value: Number(token) };
  if (token === "true" || token === "false") return { kind: "constant", value: token === "true" };
  if (/^[a-z]\w*$/i.test(token)) return { kind: "function", name: token };
  const [, name = ".", field] =
    /^\.$|^(\$\w*)?(?:\.(\w+))?$/.exec(token) ?? fail(`${JSON.stringify(token)} is out of place`);
  return { kind: "variable", name, field };
}

function readPipeline(tokens: string[], depth: number): Pipeline {
  if (depth > MAX_DEPTH) fail(`there are more than ${MAX_DEPTH} levels of nesting`);
  const assignsAt = tokens[1] === "," ? 3 : 1;
  const assigns = tokens[assignsAt] === ":=" || tokens[assignsAt] === "=";
  const head = assigns ? tokens.splice(0, assignsAt + 1) : [];
  const targets = head.filter((_, index) => index % 2 === 0);
  if (!targets.every((name) => /^\$\w*$/.test(name))) fail('the name of a variable starts with "$"');

  const commands: Operand[][] = [[]];
  while (tokens.length > 0 && tokens[0] !== ")") {
    if (tokens[0] === "|") {
      tokens.shift();
      commands.push([]);
    } else commands.at(-1)!.push(readOperand(tokens, depth));
  }
  if (commands.some((command) => command.length === 0)) fail("a function or a value is missing");
  return { targets, declares: head.at(-1) === ":=", commands };
}

function wholePipeline(tokens: string[], maxTargets: number): Pipeline {
  const pipeline = readPipeline(tokens, 0);
  if (tokens.length > 0) fail('a ")" closes nothing');
  if (pipeline.targets.length > maxTargets) fail("only range sets two variables");
  return pipeline;
}

const isControl = (word: string | undefined): word is Control["kind"] =>
  word === "if" || word === "with" || word === "range";

/** Reads up to the next `else` or `end` of this level, and leaves that in `pieces`. */
function readParts(pieces: Piece[], depth: number): Part[] {
  const parts: Part[] = [];
  for (let piece = pieces[0]; piece !== undefined; piece = pieces[0]) {
    if (typeof piece !== "string" && (piece[0] === "else" || piece[0] === "end")) break;
    pieces.shift();
    if (typeof piece === "string") parts.push({ kind: "text", text: piece });
    else if (isControl(piece[0])) parts.push(readControl(piece[0], piece.slice(1), pieces, depth + 1));
    else parts.push({ kind: "action", pipeline: wholePipeline(piece, 1) });
  }
  return parts;
}

function readControl(kind: Control["kind"], tokens: string[], pieces: Piece[], depth: number): Control {
  if (depth > MAX_DEPTH) fail(`there are more than ${MAX_DEPTH} levels of nesting`);
  const pipeline = wholePipeline(tokens, kind === "range" ? 2 : 1);
  const body = readParts(pieces, depth);
  let closing = pieces.shift() as string[] | undefined;
  let otherwise: Part[] = [];
  if (closing?.[0] === "else" && closing[1] === kind && kind !== "range") {
    // The chain of `else if` shares one `end`.
    return { kind, pipeline, body, otherwise: [readControl(kind, closing.slice(2), pieces, depth + 1)] };
  }
  if (closing?.join(" ") === "else") {
    otherwise = readParts(pieces, depth);
    closing = pieces.shift() as string[] | undefined;
  }
  if (closing?.join(" ") !== "end") fail(`${kind} needs its {{ end }}`);
  return { kind, pipeline, body, otherwise };
}

export function parseTemplate(template: string): Part[] {
  const pieces = piecesOf(template);
  const parts = readParts(pieces, 0);
  return pieces.length === 0 ? parts : fail(`{{ ${pieces[0]![0]} }} belongs to no if, with or range`);
}
