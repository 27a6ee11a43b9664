import fc from "fast-check";
import { type ErrorCode, hasCode } from "../../src/runtime/errors.js";

/** The parser's result, or undefined if it refused with `code`. Any other error is a bug, and is passed on. */
export function unlessRefused<T>(code: ErrorCode, parse: () => T): T | undefined {
  try {
    return parse();
  } catch (error) {
    if (hasCode(error, code)) return undefined;
    throw error;
  }
}

/** The sizes of the reads in which a socket might deliver bytes. */
export const readSizes = fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1, maxLength: 5 });

export function inPieces(bytes: Buffer, sizes: number[]) {
  const pieces: Buffer[] = [];
  for (let at = 0; at < bytes.length; at += pieces.at(-1)!.length) {
    pieces.push(bytes.subarray(at, at + sizes[pieces.length % sizes.length]));
  }
  return pieces;
}
