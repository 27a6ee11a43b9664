import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { DIST } from "../../scripts/lib/paths.js";

/** The text of a file of dist/. An engine's file only lists its pieces, so this gives the text that they make. */
export function built(file: string): string {
  if (!file.startsWith("engine")) return readFileSync(join(DIST, file), "utf8");
  return createRequire(import.meta.url)(join(DIST, file.replace(/\.js$/, ".cjs"))).pieces.join("");
}
