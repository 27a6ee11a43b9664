import { TsagentError } from "../runtime/errors.js";

/** Consul's deepest replies nest about 10 levels. */
export const MAX_DEPTH = 32;

const PROTO_KEY = Buffer.from("__proto__");

export function malformed(why: string): TsagentError {
  return new TsagentError("MALFORMED", `malformed msgpack: ${why}`);
}

export type Kind = "scalar" | "str" | "bin" | "array" | "map";

/** The start of one value. `size` counts the bytes of a scalar, str or bin, or the entries of an array or map. */
export class Head {
  kind: Kind = "scalar";
  size = 0;
  bodyAt = 0;

  /** False if the head is cut short. */
  read(bytes: Buffer, at: number): boolean {
    if (at >= bytes.length) return false;
    const type = bytes[at]!;
    this.bodyAt = at + 1;
    // Every key and most values. The rest are apart, so that this is small enough to be inlined.
    if (type >= 0xa0 && type < 0xc0) return this.#is("str", type & 0x1f);
    if (type < 0x80 || type >= 0xe0) return this.#is("scalar", 0);
    return this.#readRarer(bytes, type);
  }

  #readRarer(bytes: Buffer, type: number): boolean {
    if (type < 0x90) return this.#is("map", type & 0x0f);
    if (type < 0xa0) return this.#is("array", type & 0x0f);
    if (type === 0xc0 || type === 0xc2 || type === 0xc3) return this.#is("scalar", 0);
    if (type >= 0xcc && type <= 0xd3) return this.#is("scalar", 1 << (type & 3));
    if (type === 0xca || type === 0xcb) return this.#is("scalar", type === 0xca ? 4 : 8);
    if (type >= 0xd9 && type <= 0xdb) return this.#sized("str", bytes, 1 << (type - 0xd9));
    if (type >= 0xc4 && type <= 0xc6) return this.#sized("bin", bytes, 1 << (type - 0xc4));
    if (type >= 0xdc) return this.#sized(type < 0xde ? "array" : "map", bytes, type & 1 ? 4 : 2);
    throw malformed(`extension type 0x${type.toString(16)}`);
  }

  #is(kind: Kind, size: number): true {
    this.kind = kind;
    this.size = size;
    return true;
  }

  #sized(kind: Kind, bytes: Buffer, width: number): boolean {
    if (this.bodyAt + width > bytes.length) return false;
    this.#is(kind, bytes.readUIntBE(this.bodyAt, width));
    this.bodyAt += width;
    return true;
  }
}

/**
 * Finds the end of one value without building it, and refuses extensions, keys that are not text and deep nesting.
 * It resumes where it stopped, so a value that arrives in pieces is walked once. Callers cap the bytes they buffer,
 * and drop a scanner that has thrown.
 */
export class ValueScanner {
  /** msgpackr renames this key, which is a legal name for a node, a service or a tag. */
  sawProtoKey = false;
  /** Values passed so far: a measure of what decoding would allocate. */
  values = 0;
  #at: number;
  /** Values still to come in the innermost open container. A map counts keys too, and is negative. */
  #left = 1;
  /** The same for those around it. */
  readonly #outer: number[] = [];
  readonly #head = new Head();

  constructor(readonly start = 0) {
    this.#at = start;
  }

  /** The offset after the value, or undefined until `bytes`, which may only grow between calls, holds all of it. */
  scan(bytes: Buffer): number | undefined {
    const outer = this.#outer;
    const head = this.#head;
    let at = this.#at;
    let left = this.#left;
    let values = this.values;
    for (;;) {
      while (left === 0 && outer.length > 0) left = outer.pop()!;
      if (left === 0 || !head.read(bytes, at)) break;
      const { kind, size, bodyAt } = head;
      const nests = kind === "array" || kind === "map";
      const end = nests ? bodyAt : bodyAt + size;
      if (end > bytes.length) break;
      if (left < 0 && (left & 1) === 0) {
        if (kind !== "str") throw malformed("a map key is not text");
        if (size === 9 && bytes[bodyAt] === 0x5f && PROTO_KEY.compare(bytes, bodyAt, end) === 0) {
          this.sawProtoKey = true;
        }
      }
      left += left < 0 ? 1 : -1;
      if (nests) {
        if (outer.push(left) > MAX_DEPTH) throw malformed(`nested deeper than ${MAX_DEPTH} levels`);
        // Subtracted, because negating an empty map's 0 would give -0, which is a float and slows the whole loop.
        left = kind === "map" ? 0 - 2 * size : size;
      }
      values++;
      at = end;
    }
    this.#at = at;
    this.#left = left;
    this.values = values;
    return left === 0 ? at : undefined;
  }
}
