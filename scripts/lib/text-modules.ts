// Publishes a bundle as modules that export its text: src/library/launch.ts says why.
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DIST } from "./paths.js";

/**
 * Once glibc has freed a block of more than 128 KB, each thread keeps up to twice that much freed memory. Reading and
 * parsing an engine in one piece frees 1 MB, which was measured to cost an application 4 MB for good.
 */
const PIECE_LENGTH = 60_000;

/** Writes dist/`name`.js and .cjs, which export `value` as `exported`. */
export function writeValue(name: string, exported: string, value: unknown): void {
  writeFileSync(join(DIST, `${name}.js`), `export const ${exported} = ${JSON.stringify(value)};\n`);
  writeFileSync(join(DIST, `${name}.cjs`), `module.exports.${exported} = ${JSON.stringify(value)};\n`);
}

/** Writes dist/`name`.js and .cjs, which export `pieces`: the text, from small modules in the folder dist/`name`. */
export function writeInPieces(name: string, text: string): void {
  rmSync(join(DIST, name), { recursive: true, force: true });
  mkdirSync(join(DIST, name));
  const numbers = Array.from({ length: Math.ceil(text.length / PIECE_LENGTH) }, (_, at) => at);
  for (const at of numbers)
    writeValue(`${name}/${at}`, "text", text.slice(at * PIECE_LENGTH, (at + 1) * PIECE_LENGTH));

  const imports = numbers.map((at) => `import { text as text${at} } from "./${name}/${at}.js";\n`).join("");
  const imported = numbers.map((at) => `text${at}`).join(", ");
  const required = numbers.map((at) => `require("./${name}/${at}.cjs").text`).join(", ");
  writeFileSync(join(DIST, `${name}.js`), `${imports}export const pieces = [${imported}];\n`);
  writeFileSync(join(DIST, `${name}.cjs`), `module.exports.pieces = [${required}];\n`);
}
