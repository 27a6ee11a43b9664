import fc from "fast-check";

const numRuns = Number(process.env.FUZZ_RUNS ?? 2_000);
const seed = Number(process.env.FUZZ_SEED ?? 1);
if (!Number.isInteger(numRuns) || numRuns < 1 || !Number.isInteger(seed))
  throw new Error("FUZZ_RUNS must be a whole number above 0, and FUZZ_SEED a whole number");

/** Checks a property on FUZZ_RUNS inputs drawn from FUZZ_SEED. Return or await the result if it is async. */
export function fuzz<Inputs>(property: fc.IRawProperty<Inputs>, parameters: fc.Parameters<Inputs> = {}) {
  return fc.assert(property, { numRuns, seed, ...parameters });
}

/** One of `samples` with a few bytes overwritten, inserted or cut out. Random bytes seldom get past a header. */
export function mutationsOf(samples: Uint8Array[]): fc.Arbitrary<Buffer> {
  const edit = fc.record({ at: fc.nat(), remove: fc.nat(3), insert: fc.uint8Array({ maxLength: 3 }) });
  const keep = fc.oneof({ arbitrary: fc.constant(Infinity), weight: 4 }, { arbitrary: fc.nat(), weight: 1 });
  return fc
    .tuple(fc.constantFrom(...samples), fc.array(edit, { maxLength: 4 }), keep)
    .map(([sample, edits, length]) => {
      let bytes = Buffer.from(sample);
      for (const { at, remove, insert } of edits) {
        const start = at % (bytes.length + 1);
        bytes = Buffer.concat([bytes.subarray(0, start), insert, bytes.subarray(start + remove)]);
      }
      return length === Infinity ? bytes : bytes.subarray(0, length % (bytes.length + 1));
    });
}
