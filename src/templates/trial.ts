// Runs every part of a template once on sample data, whatever its conditions say, to find misspelt fields.
import {
  evalToken,
  ForTag,
  LiquidError,
  RenderError,
  TablerowTag,
  type Template as Node,
  toValueSync,
  Value,
} from "liquidjs";
import type { Instance } from "../library/types/data.js";
import type { Values } from "./readings.js";
import { type Read, type Scope, UnknownField } from "./scope.js";

const SAMPLE_INSTANCE: Instance = {
  id: "id",
  name: "name",
  address: "127.0.0.1",
  port: 1,
  ports: {},
  tags: [],
  meta: {},
  status: "passing",
  weight: 1,
  node: "node",
  datacenter: "dc1",
};
const SAMPLE_KEYS = [{ key: "key", bytes: Buffer.from("1") }];
const SAMPLES: Values = { services: [SAMPLE_INSTANCE], kv: SAMPLE_KEYS, kv_prefix: SAMPLE_KEYS };
const SAMPLE_LOOP = {
  first: true,
  last: true,
  index: 1,
  index0: 0,
  rindex: 1,
  rindex0: 0,
  length: 1,
  name: "name",
  parentloop: null,
};
const NOWHERE = { buffer: "", write: (): void => {} };

export const readSamples: Read = (kind) => SAMPLES[kind];

/** Throws a LiquidError for the first unknown field. */
export function tryEveryBranch(nodes: Node[], scope: Scope): void {
  for (const node of nodes) {
    if (!node.children) {
      attempt(node, () => node.render(scope, NOWHERE));
      continue;
    }
    const [first] = Array.from(node.arguments?.() ?? [], (argument) =>
      attempt(node, () =>
        argument instanceof Value ? argument.value(scope, true) : evalToken(argument, scope, true),
      ),
    );
    const isLoop = node instanceof ForTag || node instanceof TablerowTag;
    const item: unknown = Array.isArray(first) ? first[0] : undefined;
    scope.push(
      isLoop ? { [node.variable]: item, forloop: scope.asRecord(SAMPLE_LOOP), tablerowloop: {} } : {},
    );
    tryEveryBranch(toValueSync(node.children(false, true)), scope);
    scope.pop();
  }
}

function attempt(node: Node, evaluate: () => unknown): unknown {
  try {
    return toValueSync(evaluate());
  } catch (error) {
    if (error instanceof LiquidError && error.originalError instanceof UnknownField) throw error;
    if (error instanceof UnknownField) throw new RenderError(error, node);
    // Any other failure may be the samples' fault.
    return undefined;
  }
}
