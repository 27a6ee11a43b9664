import fc from "fast-check";
import { expect, test } from "vitest";
import {
  AGENT_FLAGS,
  SERVICE_FLAGS,
  servicesFromFlags,
  sourcesFromFlags,
} from "../../src/cli/agent-flags.js";
import { parseCommandLine } from "../../src/cli/command-line.js";
import { checkDefinition, REQUEST_BODY, serviceDefinition } from "../../src/input/definitions.js";
import { parseHcl } from "../../src/config/hcl.js";
import { parseJsonValue } from "../../src/config/json.js";
import { configKeys } from "../../src/config/keys.js";
import { expandTemplate } from "../../src/config/sockaddr/template.js";
import { TsagentError } from "../../src/runtime/errors.js";
import { plain, sample } from "../config/samples.js";
import { fuzz, mutationsOf } from "../support/fuzz.js";

const serviceFromApi = (body) => serviceDefinition(body, REQUEST_BODY);
const checkFromApi = (body) => checkDefinition(body, REQUEST_BODY);

const REFUSED = Symbol("refused");

/** Any other error is a crash. */
function attempt(read: () => unknown) {
  try {
    return read();
  } catch (error) {
    if (error instanceof TsagentError) return REFUSED;
    throw error;
  }
}

const mutated = (...texts: string[]) => mutationsOf(texts.map((text) => Buffer.from(text)));
const readKeys = (document) => configKeys(document, { dialect: "file", path: "" });

test("JSON is read exactly when JSON.parse reads it, and to the same value", () => {
  const texts = mutated('{"a": [1, -2.5e3, true, null], "b\\u00e9\\n": {"c": ""}}', '["\\\\", 0, {}]').map(
    String,
  );
  fuzz(
    fc.property(fc.oneof(texts, fc.json({ maxDepth: 3 })), (text) => {
      let expected: unknown = REFUSED;
      try {
        expected = JSON.parse(text);
      } catch {
        // Then ours must refuse it too.
      }
      expect(attempt(() => plain(parseJsonValue("a", text)))).toEqual(expected);
    }),
  );
});

test("HCL reads back what was written", () => {
  const key = fc.constantFrom("a", "node_meta", "X-Probe", "true", "_1", "é.b");
  const scalar = fc.oneof(
    fc.integer(),
    fc.boolean(),
    fc.string().filter((text) => !text.includes("${")),
  );
  const { block } = fc.letrec((tie) => ({
    block: fc.dictionary(key, tie("value"), { maxKeys: 3, noNullPrototype: true }),
    value: fc.oneof({ maxDepth: 2 }, scalar, fc.array(tie("value"), { maxLength: 3 }), tie("block")),
  }));
  const entries = (object) =>
    Object.entries(object)
      .map(([name, value]) => `${name} = ${write(value)}`)
      .join("\n");
  const write = (value) =>
    Array.isArray(value)
      ? `[${value.map(write)}]`
      : typeof value === "object"
        ? `{${entries(value)}}`
        : JSON.stringify(value);
  fuzz(fc.property(block, (value) => void expect(plain(parseHcl("a", entries(value)))).toEqual(value)));
});

test("a damaged config file is read or refused, from its text to its keys", () => {
  const odd = 'a "b" { c = <<-X\n y\n X\n d = "${"}"}\\x41\\u0041" /* e */ f = 0x1 }';
  fuzz(
    fc.property(mutated(sample("hcl"), sample("json"), odd), (bytes) => {
      expect(attempt(() => readKeys(parseHcl("a", String(bytes))))).toBeDefined();
    }),
  );
});

test("any value under a definition's keys is read or refused", () => {
  const keys = fc.constantFrom(
    ..."Name Port Tags Meta Check Checks Weights TTL Header Connect Proxy __proto__".split(" "),
  );
  const { body } = fc.letrec((tie) => ({
    body: fc.dictionary(keys, fc.oneof({ maxDepth: 2 }, fc.jsonValue({ maxDepth: 1 }), tie("body")), {
      maxKeys: 3,
    }),
  }));
  fuzz(
    fc.property(body, (value) => {
      expect(attempt(() => serviceFromApi(value))).toBeDefined();
      expect(attempt(() => checkFromApi(value))).toBeDefined();
    }),
  );
});

test("a damaged address template gives text or is refused", () => {
  const machine = ["10.0.0.1", "fd00::1"].map((address) => ({
    name: "eth0",
    address,
    prefixLength: 8,
    loopback: false,
    isDefault: true,
  }));
  const templates = mutated(
    '{{ GetAllInterfaces | include "network" "10.0.0.0/8" | sort "-size,name" | limit 1 | attr "address" }}',
    "a {{- GetInterfaceIP `eth.` -}} {{ GetPrivateIP }}",
  );
  fuzz(
    fc.property(templates, (bytes) => {
      const result = attempt(() => expandTemplate(String(bytes), machine));
      return result === REFUSED || typeof result === "string";
    }),
  );
});

test("a damaged command line is read or refused", () => {
  const flags = [
    ...SERVICE_FLAGS,
    ...AGENT_FLAGS.filter(({ name }) => /^(node|log-json|http-port)/.test(name)),
  ];
  const spec = { name: "join", description: "", examples: [], operands: "[address...]", flags };
  const lines = mutated("a --service web:80 -ttl=1s --log-json=false -node-meta k:v --http-port -1 -- -b");
  const split = lines.map((bytes) => String(bytes).split(" "));
  fuzz(
    fc.property(
      split.filter((argv) => !argv.some((word) => /^--?h(elp)?(=|$)/.test(word))),
      (argv) => {
        const read = () => {
          const line = parseCommandLine(spec, argv, {});
          return [servicesFromFlags(line), sourcesFromFlags(line, flags)];
        };
        expect(attempt(read)).toBeDefined();
      },
    ),
  );
});
