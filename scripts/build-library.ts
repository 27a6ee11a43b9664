import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import type { BuildOptions, Plugin } from "esbuild";
import { DECLARED_OPTIONS } from "../src/library/input/declared-options.js";
import { bundle } from "./lib/bundle.js";
import { DIST, ROOT } from "./lib/paths.js";
import { writeInPieces, writeValue } from "./lib/text-modules.js";

const ENGINES = {
  engine: "src/library/engine/main.ts",
  "engine-with-listeners": "src/library/engine/main-with-listeners.ts",
};
/** The package's entry points beside the main one. Each takes its types from that one. */
const SIDE_ENTRIES = { grpc: "src/grpc.ts", testing: "src/testing.ts" };
const FORMATS = [
  { format: "esm", extension: "js" },
  { format: "cjs", extension: "cjs" },
] as const;

const TYPES_FOLDER = "src/library/types";
/** What src/index.ts exports from outside that folder. */
const OTHER_EXPORTS = {
  "src/runtime/errors.ts": ["ErrorCode", "TsagentError"],
  "src/library/start.ts": ["startAgent"],
};

/** The compiler declares this member of TsagentError twice, and `instanceof` needs no declaration of it. */
const HAS_INSTANCE = /^( *\/\*\*.*\*\/\n)? *static \[Symbol\.hasInstance\].*\n/gm;

/** Writes the library as ESM and as CommonJS, and returns the folders of the packages that went into it. */
export async function buildLibrary(): Promise<string[]> {
  const modules = Object.entries({ index: "src/index.ts", ...SIDE_ENTRIES }).flatMap(([name, entry]) =>
    FORMATS.map((format) => buildModule(name, entry, format)),
  );
  const [packages] = await Promise.all([
    Promise.all([...Object.entries(ENGINES).map(buildEngine), buildAws(), ...modules]),
    writeDeclarations(),
  ]);
  return packages.flat();
}

function buildEngine([name, entry]: [string, string]): Promise<string[]> {
  // src/library/launch.ts gives the larger engine to an application that needs these.
  const external = name === "engine" ? ["*/enrolment.js", "*/cloud/lookup.js"] : [];
  return buildAsText(name, entry, (source) => writeInPieces(name, source), { external });
}

/** `tsagent/aws`. An application imports it itself, so that no bundler puts AWS's SDK into one that has no use for it. */
function buildAws(): Promise<string[]> {
  for (const extension of ["d.ts", "d.cts"])
    writeFileSync(join(DIST, `aws.${extension}`), "export declare const aws: { readonly source: string };\n");
  // Only the SDK's ES modules can be pruned.
  const options = { mainFields: ["module", "main"], supported: { "dynamic-import": false } };
  return buildAsText(
    "aws",
    "src/cloud/aws/main.ts",
    (source) => writeValue("aws", "aws", { source }),
    options,
  );
}

function buildAsText(
  name: string,
  entry: string,
  write: (source: string) => void,
  options: BuildOptions = {},
): Promise<string[]> {
  const asText: Plugin = {
    name: "as-text",
    setup: (build) =>
      build.onEnd(({ outputFiles: [output] = [] }) => {
        if (output) write(output.text);
      }),
  };
  return bundle(entry, `dist/${name}.cjs`, { ...options, write: false, plugins: [asText] });
}

/** A file named `*.lazy.ts` becomes a module of its own, so that only an application which uses it loads it. */
async function buildModule(
  name: string,
  entry: string,
  flavour: (typeof FORMATS)[number],
): Promise<string[]> {
  const { format, extension } = flavour;
  const lazyEntries = new Map<string, string>();
  const imports: Plugin = {
    name: "imports",
    setup(build) {
      build.onResolve({ filter: /^built:/ }, ({ path }) => ({
        path: `./${path.slice("built:".length)}.${extension}`,
        external: true,
      }));
      build.onResolve({ filter: /^\..*\.lazy\.js$/ }, ({ path, resolveDir }) => {
        const lazyName = `${name}-${basename(path, ".lazy.js")}`;
        lazyEntries.set(lazyName, join(resolveDir, path.replace(/js$/, "ts")));
        return { path: `./${lazyName}.${extension}`, external: true };
      });
      // Only the library's columns of the option tables go into an application.
      build.onLoad({ filter: /declared-options\.ts$/ }, () => ({
        contents: `export const DECLARED_OPTIONS = ${JSON.stringify(DECLARED_OPTIONS)};`,
      }));
      // This works in whatever format an application bundles us into, and takes less memory than an ESM import.
      build.onResolve({ filter: /^node:/ }, ({ path }) => ({
        path,
        namespace: "built-in",
        sideEffects: false,
      }));
      build.onLoad({ filter: /./, namespace: "built-in" }, ({ path }) => ({
        contents: `module.exports = process.getBuiltinModule("${path}");`,
      }));
    },
  };
  const options: BuildOptions = {
    format,
    // Left readable, because it shows in the application's stack traces.
    minify: false,
    supported: { "dynamic-import": format === "esm" },
    external: ["@grpc/grpc-js"],
    inject: name === "testing" ? ["src/testing/real-timers.ts"] : [],
    plugins: [imports],
  };
  const packages = await bundle(entry, `dist/${name}.${extension}`, options);
  for (const [lazyName, lazyEntry] of lazyEntries)
    packages.push(...(await buildModule(lazyName, lazyEntry, flavour)));
  return packages;
}

/** For each entry point, one file that declares its public names and no others. */
async function writeDeclarations(): Promise<void> {
  const wanted: Record<string, string[] | undefined> = { ...OTHER_EXPORTS };
  for (const file of readdirSync(join(ROOT, TYPES_FOLDER))) wanted[`${TYPES_FOLDER}/${file}`] = undefined;
  const outputs = ["index.d.ts", "index.d.cts"].map((file) => join(DIST, file));
  const sources = [...Object.keys(wanted), ...Object.values(SIDE_ENTRIES)];
  const changedAt = (path: string): number => (existsSync(path) ? statSync(path).mtimeMs : 0);
  const inputs = [import.meta.filename, ...sources.map((file) => join(ROOT, file))];
  // Loading the compiler takes longer than all the rest of the build.
  if (Math.min(...outputs.map(changedAt)) > Math.max(...inputs.map(changedAt))) return;

  const { default: ts } = await import("typescript");
  const declare = (fileName: string): string =>
    ts.transpileDeclaration(readFileSync(join(ROOT, fileName), "utf8"), { fileName }).outputText;
  for (const [name, entry] of Object.entries(SIDE_ENTRIES)) {
    const declared = declare(entry);
    writeFileSync(join(DIST, `${name}.d.ts`), declared);
    writeFileSync(join(DIST, `${name}.d.cts`), declared.replaceAll('"./index.js"', '"./index.cjs"'));
  }
  const declarations = Object.entries(wanted).flatMap(([fileName, names]) => {
    const file = ts.createSourceFile(fileName, declare(fileName), ts.ScriptTarget.Latest);
    return file.statements
      .filter((statement) => {
        const name = (statement as { name?: { text: string } }).name?.text;
        return name !== undefined && (names?.includes(name) ?? true);
      })
      .map((statement) => statement.getFullText(file).trim().replace(HAS_INSTANCE, ""));
  });
  for (const output of outputs) writeFileSync(output, `${declarations.join("\n\n")}\n`);
}
