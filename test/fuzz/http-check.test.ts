import { Readable } from "node:stream";
import fc from "fast-check";
import { expect, test } from "vitest";
import { parseCheckUrl, withoutPassword } from "../../src/checks/http-url.js";
import { readResponse } from "../../src/checks/http1.js";
import { TsagentError } from "../../src/runtime/errors.js";
import { fuzz } from "../support/fuzz.js";

const madeOf = (parts: string[], maxLength: number) =>
  fc.string({ unit: fc.constantFrom(...parts), maxLength });

async function read(pieces: string[]) {
  try {
    const { body, ...head } = await readResponse(
      Readable.from(pieces.map((each) => Buffer.from(each))),
      "GET",
    );
    let text = "";
    for await (const chunk of body) text += chunk;
    return { ...head, text };
  } catch (error) {
    if (error instanceof TsagentError) return error.message;
    throw error;
  }
}

test("a check's response reads the same, or is refused alike, however it is cut into pieces", async () => {
  const parts =
    "HTTP/1.1 200 OK|HTTP/1.1 100|\r\n|\n|\r\n\r\n|Content-Length: |Transfer-Encoding: chunked|Location: /|2|0|a| |:";
  await fuzz(
    fc.asyncProperty(
      fc.constantFrom("", "HTTP/1.1 200 OK\r\n"),
      madeOf(parts.split("|"), 12),
      async (start, rest) => {
        expect(await read([...(start + rest)])).toEqual(await read([start + rest]));
      },
    ),
  );
});

test("a check's URL is refused, or is safe on a request line; its password never shows", () => {
  const parts = [..."/:@?#[]%.1a é\r\n", "::1", "%25"];
  fuzz(
    fc.property(madeOf(parts, 10), (rest) => {
      expect(withoutPassword(`http://me:secret@${rest}`)).not.toContain("secret");
      let url;
      try {
        url = parseCheckUrl(`http://${rest}`);
      } catch (error) {
        return void expect(error).toBeInstanceOf(TsagentError);
      }
      expect(`${url.authority} ${url.path}`).toMatch(/^[\w.:[\]-]+ \/[!-~]*$/);
    }),
  );
});
