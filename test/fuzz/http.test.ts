import fc from "fast-check";
import { expect, test } from "vitest";
import { encode } from "../../src/codec/msgpack.js";
import { REQUEST_BODY } from "../../src/input/definitions.js";
import { applyFilter } from "../../src/http/filter/compile.js";
import { parseJson, stringifyJson } from "../../src/http/messages/json.js";
import {
  blockingOf,
  cacheControlOf,
  consistencyOf,
  nodeMetaOf,
} from "../../src/http/messages/read-options.js";
import { HttpError } from "../../src/http/messages/reply.js";
import { ApiRequest } from "../../src/http/messages/request.js";
import { registration } from "../../src/http/routes/catalog.js";
import { preparedQuery } from "../../src/http/routes/query.js";
import { sessionBody } from "../../src/http/routes/session.js";
import { operations } from "../../src/http/routes/txn.js";
import { parseRequestPath, tidyingRedirect } from "../../src/http/serving/request-path.js";
import { fuzz, mutationsOf } from "../support/fuzz.js";
import { unlessRefused } from "./parsing.js";

const madeOf = (parts: string[], maxLength: number) =>
  fc.string({ unit: fc.constantFrom(...parts), maxLength });

function refusalOf(parse: () => unknown) {
  try {
    parse();
  } catch (error) {
    if (error instanceof HttpError) return error;
    throw error;
  }
}

const BODIES = [
  '[{"KV":{"Verb":"cas","Key":"a\\"b","Value":"aGk=","Flags":16210313421097356768,"Index":7}}]',
  '{"Node":"n","Service":{"Service":"s","Port":80},"Check":{"Definition":{"Interval":"10s","TTL":5000000000}}}',
  '{"Name":"1234567890123456789","LockDelay":15,"Checks":["serfHealth"],"TTL":"30s","x":-1.5e300}',
  '{"Service":{"Service":"s","Failover":{"NearestN":3},"NodeMeta":{"__proto__":"x"}},"DNS":{"TTL":"1s"}}',
].map((body) => Buffer.from(body));

test("JSON: text is accepted exactly when the native parser accepts it, and differs only in precision", () => {
  const rounded = (value: unknown) =>
    JSON.stringify(value, (_, item) => (typeof item === "bigint" ? Number(item) : item));
  fuzz(
    fc.property(mutationsOf(BODIES), (bytes) => {
      const ours = unlessRefused("INVALID_ARGUMENT", () => parseJson(bytes.toString()));
      let native;
      try {
        native = JSON.parse(bytes.toString());
      } catch {
        return ours === undefined;
      }
      return rounded(ours) === JSON.stringify(native);
    }),
  );
});

test("JSON: 64-bit integers and any text beside them survive a round trip", () => {
  const wide = fc.bigInt({ min: 2n ** 53n + 1n, max: 2n ** 64n - 1n });
  const text = madeOf(['"', "\\", "n", "s", ":", " ", "9007199254740993", "\n", "é"], 5);
  fuzz(
    fc.property(wide, text, text, fc.boolean(), (number, key, string, pretty) => {
      const back = parseJson(stringifyJson([{ [key]: number }, string], pretty)) as [object, string];
      return back[0][key] === number && back[1] === string;
    }),
  );
});

test("bodies: whatever a reader accepts can be sent to a server", () => {
  fuzz(
    fc.property(mutationsOf(BODIES), (bytes) => {
      const body = unlessRefused("INVALID_ARGUMENT", () => parseJson(bytes.toString()));
      if (body === undefined) return;
      for (const reader of [operations, registration, sessionBody, preparedQuery]) {
        unlessRefused("INVALID_ARGUMENT", () => encode(reader(body, REQUEST_BODY)));
      }
    }),
  );
});

test("filter: any expression is refused, or selects the complement of its negation", () => {
  const type = { ID: "text", Port: "integer", On: "boolean", Tags: "texts", Meta: { "*": "text" } } as const;
  const items = [{ ID: "a", Port: 80, On: true, Tags: ["v1"], Meta: { k: "v" } }, {}];
  const samples = [
    'ID == "a\\u0041" and not (Port != 80 or v1 in Tags)',
    'Meta["k"] is not empty or Meta.constructor contains `v`',
    "On == true and Tags is empty and k not in Meta",
  ].map((sample) => Buffer.from(sample));
  fuzz(
    fc.property(mutationsOf(samples), (bytes) => {
      const selected = unlessRefused("MALFORMED", () => applyFilter(String(bytes), type, items));
      return (
        !selected || selected.length + applyFilter(`not (${bytes})`, type, items).length === items.length
      );
    }),
  );
});

test("path: any request line is refused, is tidy, or redirects on this host and keeps its other segments", () => {
  const parts = [
    "/",
    "/",
    "v1",
    "kv",
    ".",
    "..",
    "%2F",
    "%2e",
    "%",
    "%25",
    "%00",
    "%C3%A9",
    "\xc3",
    "?",
    "#",
    "\\",
    "http://h",
  ];
  fuzz(
    fc.property(madeOf(parts, 8), (url) => {
      let target;
      if (refusalOf(() => (target = parseRequestPath(url)))) return;
      expect(target.path).not.toMatch(/\p{Cc}/u);
      const location = target.isTidy ? undefined : tidyingRedirect(target).headers?.Location;
      if (!location) return;
      expect(location).toMatch(/^\/(?![/\\])[ -~]*$/);
      const segments = ({ path }) => path.split("/").filter((each) => each !== "" && each !== ".");
      expect(segments(parseRequestPath(location))).toEqual(segments(target));
      expect(segments(target)).not.toContain("..");
    }),
  );
});

test("read options: any query and Cache-Control header is refused with a 400, or is within bounds", () => {
  const search = madeOf(
    "index= wait= max_stale= stale consistent cached node-meta= & : 0 1 - s h 18446744073709551615 %".split(
      " ",
    ),
    8,
  );
  const header = madeOf("max-age stale-if-error must-revalidate = , 0 7 - x".split(" "), 5);
  fuzz(
    fc.property(search, header, (query, control) => {
      const request = new ApiRequest(
        { headers: { "cache-control": control } } as never,
        undefined!,
        "",
        query,
      );
      let sound = true;
      const refusal = refusalOf(() => {
        const { index, waitMs = 1 } = blockingOf(request);
        const figures = [consistencyOf(request).maxStaleMs, ...Object.values(cacheControlOf(request))];
        nodeMetaOf(request);
        sound =
          index >= 0 && index < 2n ** 64n && waitMs > 0 && waitMs <= 600_000 && !figures.some(Number.isNaN);
      });
      return refusal ? refusal.status === 400 : sound;
    }),
  );
});
