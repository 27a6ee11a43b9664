// Runs go-sockaddr templates, such as {{ GetPrivateInterfaces | include "name" "eth" | attr "address" }}.
import type { InterfaceAddress } from "../interfaces.js";
import { FUNCTIONS, interfaces, isTrue, printed, type Value } from "./functions.js";
import { choose } from "./interface-lists.js";
import { type Control, fail, type Operand, type Part, parseTemplate, type Pipeline } from "./syntax.js";

/** Nested loops multiply, and a variable can double its text in each. */
const MAX_STEPS = 100_000;
const MAX_TEXT_LENGTH = 16 * 1024;

/** A block gets a copy, so that what it declares ends with it and what it assigns is seen outside. */
type Scope = Map<string, { value: Value }>;

class Run {
  #output = "";
  #steps = 0;

  constructor(private readonly all: InterfaceAddress[]) {}

  outputOf(parts: Part[]): string {
    this.#write(parts, new Map([".", "$"].map((name) => [name, { value: this.all }])));
    return this.#output;
  }

  #write(parts: Part[], scope: Scope): void {
    for (const part of parts) {
      if (++this.#steps > MAX_STEPS) fail(`the loops take more than ${MAX_STEPS} steps`);
      if (part.kind === "text") this.#output += part.text;
      else if (part.kind !== "action") this.#control(part, new Map(scope));
      else if (part.pipeline.targets.length > 0) this.#assigned(part.pipeline, scope);
      else this.#output += printed(this.#result(part.pipeline, scope));
      bounded(this.#output);
    }
  }

  #control({ kind, pipeline, body, otherwise }: Control, scope: Scope): void {
    const value = this.#assigned(pipeline, scope);
    const items = kind === "range" ? interfaces(value) : [value].filter(isTrue);
    if (items.length === 0) this.#write(otherwise, scope);
    for (const [index, item] of items.entries()) {
      const inner = new Map(scope);
      if (kind !== "if") inner.set(".", { value: item });
      if (kind === "range") assign(pipeline, pipeline.targets.length > 1 ? [index, item] : [item], inner);
      this.#write(body, inner);
    }
  }

  #assigned(pipeline: Pipeline, scope: Scope): Value {
    const value = this.#result(pipeline, scope);
    assign(pipeline, [value, value], scope);
    return value;
  }

  #result({ commands }: Pipeline, scope: Scope): Value {
    let piped: Value[] = [];
    for (const [head, ...operands] of commands) {
      const args = [...operands.map((operand) => this.#call(operand, [], scope)), ...piped];
      piped = [bounded(this.#call(head!, args, scope))];
    }
    return piped[0]!;
  }

  #call(operand: Operand, args: Value[], scope: Scope): Value {
    if (operand.kind === "function") {
      const { arity = Math.max(args.length, 1), run } = choose(FUNCTIONS, operand.name, "function");
      if (args.length !== arity) fail(`${operand.name} takes ${arity} arguments, not ${args.length}`);
      return run(args, this.all);
    }
    if (args.length > 0) fail("only a function takes arguments");
    if (operand.kind === "constant") return operand.value;
    if (operand.kind === "pipeline") return this.#assigned(operand.pipeline, scope);
    const { value } = variable(operand.name, scope);
    if (operand.field === undefined) return value;
    const isName = operand.field === "Name" && typeof value === "object" && !Array.isArray(value);
    return isName ? value.name : fail('the only field is .Name of one interface. Use attr "address"');
  }
}

function variable(name: string, scope: Scope): { value: Value } {
  return scope.get(name) ?? fail(`${name} is not declared`);
}

function assign({ targets, declares }: Pipeline, values: Value[], scope: Scope): void {
  for (const [index, name] of targets.entries()) {
    if (declares) scope.set(name, { value: values[index]! });
    else variable(name, scope).value = values[index]!;
  }
}

function bounded(value: Value): Value {
  const isTooLong = typeof value === "string" && value.length > MAX_TEXT_LENGTH;
  return isTooLong ? fail(`the text grows past ${MAX_TEXT_LENGTH} characters`) : value;
}

export function expandTemplate(template: string, all: InterfaceAddress[]): string {
  bounded(template);
  return new Run(all).outputOf(parseTemplate(template));
}
