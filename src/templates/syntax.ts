// Liquid passes over what it cannot parse in a tag, which would give a wrong file and no error.
import {
  ForTag,
  RenderError,
  type Template as Node,
  type Token,
  toValueSync,
  TypeGuards,
  Value,
} from "liquidjs";

const LOOP_OPTIONS = ["limit", "offset", "reversed"];

/** Throws a LiquidError for the first mistake. */
export function checkSyntax(nodes: Node[]): void {
  for (const node of nodes) {
    if (node instanceof ForTag) checkLoop(node);
    for (const argument of node.arguments?.() ?? []) {
      if (argument instanceof Value) checkValue(node, argument);
      else checkBrackets(node, argument);
    }
    if (node.children) checkSyntax(toValueSync(node.children(false, true)));
  }
}

/** Liquid's own words for these are "expected | before filter", or that a variable is undefined. */
export function hintFor(code: string): string {
  const unquoted = code.replace(/"[^"]*"|'[^']*'/g, "");
  if (/[“”‘’]/.test(unquoted)) return " Write straight quotes, not curly ones.";
  if (/&&|\|\|/.test(unquoted)) return ' Write "and" and "or", not && and ||.';
  return /\b(if|elsif|unless)\b[^%]*[^=!<>]=[^=]/.test(unquoted) ? " Compare with ==." : "";
}

function checkLoop(node: ForTag): void {
  const rest = node.token.tokenizer.remaining().trim();
  if (rest.startsWith("|"))
    refuse(node, "for takes no filters: assign the filtered list to a variable first");
  const unknown = Object.keys(node.hash.hash).find((name) => !LOOP_OPTIONS.includes(name)) ?? rest;
  if (unknown) refuse(node, `for has no option ${JSON.stringify(unknown)}, only ${LOOP_OPTIONS.join(", ")}`);
}

function checkValue(node: Node, { initial: { postfix }, filters }: Value): void {
  const operators = postfix.filter(TypeGuards.isOperatorToken);
  const binary = operators.filter(({ operator }) => operator !== "not");
  if (postfix.length - operators.length !== binary.length + 1)
    refuse(node, "an operator is missing between two values, or a value beside an operator", postfix[0]);
  for (const token of [...postfix, ...filters.flatMap(({ args }) => args.flat())]) checkBrackets(node, token);
}

/** Liquid would read `kv["app/" + name]` as `kv["app/"]`. */
function checkBrackets(node: Node, token: unknown): void {
  if (!TypeGuards.isPropertyAccessToken(token)) return;
  for (const step of token.props) {
    const { input, begin, end } = step;
    if (input.slice(0, begin).trimEnd().endsWith("[") && !input.slice(end).trimStart().startsWith("]"))
      refuse(node, "brackets take one quoted name or one variable. Build a name with assign", step);
    checkBrackets(node, step);
  }
}

function refuse(node: Node, problem: string, token: Token = node.token): never {
  throw new RenderError(new Error(problem), { ...node, token });
}
