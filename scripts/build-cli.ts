import { isAscii } from "node:buffer";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { writeCodeCache } from "./code-cache.js";
import { bundle } from "./lib/bundle.js";
import { DIST } from "./lib/paths.js";

/** Writes the CLI's bundle and its code cache, and returns the folders of the packages that went into it. */
export async function buildCli(): Promise<string[]> {
  // The caches of other Nodes would be for an older bundle.
  for (const file of readdirSync(DIST))
    if (/^cli-.*\.cache$/.test(file)) rmSync(join(DIST, file), { force: true });
  const packages = await bundle("src/cli/main.ts", "dist/cli.cjs", {
    supported: { "dynamic-import": false },
  });
  // One other letter would make V8 hold the whole source in two bytes a character.
  if (!isAscii(readFileSync(join(DIST, "cli.cjs"))))
    throw new Error(
      "dist/cli.cjs must be ASCII: write the other letters in regular expressions as \\u escapes",
    );

  await writeCodeCache();
  return packages;
}
