import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { DIST } from "../../scripts/lib/paths.js";
import { type ProcessOptions, spawnProcess } from "../support/process.js";
import { tempDir } from "../support/temp.js";

export const LIBRARY = JSON.stringify(join(DIST, "index.js"));

export function writeApp(code: string, name = "app.mjs") {
  const path = join(tempDir(), name);
  writeFileSync(path, code);
  return path;
}

/** Runs `code` as an application of its own, with `startAgent` and `options` in scope. */
export function runApp(options: object, code: string, processOptions?: ProcessOptions) {
  const head = `import { startAgent } from ${LIBRARY};\nconst options = ${JSON.stringify(options)};\n`;
  return spawnProcess(process.execPath, [writeApp(head + code)], processOptions);
}
