import { isAscii } from "node:buffer";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import type { Plugin } from "esbuild";
import { writeCodeCache } from "./code-cache.js";
import { bundle } from "./lib/bundle.js";
import { DIST } from "./lib/paths.js";

/** Writes the CLI's bundles and its code cache, and returns the folders of the packages that went into them. */
export async function buildCli(): Promise<string[]> {
  // The caches of other Nodes would be for an older bundle.
  for (const file of readdirSync(DIST))
    if (/^cli-.*\.cache$/.test(file)) rmSync(join(DIST, file), { force: true });
  const supported = { "dynamic-import": false };
  const lazyEntries = new Map<string, string>();
  const packages = await bundle("src/cli/main.ts", "dist/cli.cjs", {
    supported,
    plugins: [leaveOutLazyFiles(lazyEntries), leaveOutWorkerTexts],
  });
  for (const [file, entry] of lazyEntries)
    packages.push(...(await bundle(entry, `dist/${file}`, { supported, mainFields: ["module", "main"] })));
  // One other letter would make V8 hold the whole source in two bytes a character.
  if (!isAscii(readFileSync(join(DIST, "cli.cjs"))))
    throw new Error(
      "dist/cli.cjs must be ASCII: write the other letters in regular expressions as \\u escapes",
    );

  await writeCodeCache();
  return packages;
}

/**
 * V8 keeps a bundle's whole source in memory, used or not. So a file named `*.lazy.ts` becomes a bundle of its own,
 * which bin/load.cjs reads when it is first imported. `entries` gets each such bundle's name and source file.
 */
function leaveOutLazyFiles(entries: Map<string, string>): Plugin {
  return {
    name: "lazy-files",
    setup: (build) =>
      build.onResolve({ filter: /^\..*\.lazy\.js$/ }, ({ path, resolveDir }) => {
        const file = `${basename(path, ".js")}.cjs`;
        const entry = join(resolveDir, path.replace(/js$/, "ts"));
        if ((entries.get(file) ?? entry) !== entry)
          throw new Error(`${entry} and ${entries.get(file)} would both become dist/${file}`);
        entries.set(file, entry);
        return { path: `./${file}`, external: true };
      }),
  };
}

/** `built:name` is a worker's source text, which the library's build writes to dist/name.cjs. */
const leaveOutWorkerTexts: Plugin = {
  name: "worker-texts",
  setup: (build) =>
    build.onResolve({ filter: /^built:/ }, ({ path }) => ({
      path: `./${path.slice("built:".length)}.cjs`,
      external: true,
    })),
};
