import { mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { condaForge } from "../peers/conda.js";
import { hashicorpReleases } from "../peers/hashicorp.js";
import type { Release, Source } from "../peers/source.js";
import { removeAtExit } from "./janitor.js";
import { CACHE } from "./paths.js";
import { findOnPath, isExecutable } from "./programs.js";

export const CONSUL: Release = { program: "consul", version: "1.7.3" };
export const NOMAD: Release = { program: "nomad", version: "1.6.3" };

export interface Search {
  sources: Source[];
  env?: NodeJS.ProcessEnv;
  cache?: string;
  report?: (progress: string) => void;
}

export function findConsul(): Promise<string> {
  return findProgram(CONSUL, { sources: [condaForge(), hashicorpReleases()] });
}

export function findNomad(): Promise<string> {
  return findProgram(NOMAD, { sources: [condaForge()] });
}

/** Looks at `<PROGRAM>_BIN`, the PATH, the cache and then each source. The first two may be any version. */
export async function findProgram(release: Release, search: Search): Promise<string> {
  const { env = process.env } = search;
  const variable = variableFor(release);
  const chosen = env[variable];
  if (!chosen) return findOnPath(release.program, env.PATH) ?? fetchRelease(release, search);
  const path = chosen.includes("/") ? resolve(chosen) : findOnPath(chosen, env.PATH);
  if (!path || !isExecutable(path)) throw new Error(`${variable} is ${chosen}, which is not a program`);
  return path;
}

/** Exactly this release: from the cache, or else from the first source that has it. */
export async function fetchRelease(release: Release, search: Search): Promise<string> {
  const { sources, cache = CACHE, report = console.error } = search;
  const { program, version } = release;
  const home = join(cache, `${program}-${version}`);
  const path = join(home, "bin", program);
  const failures: string[] = [];
  for (const source of sources) {
    if (isExecutable(path)) break;
    report(`Fetching ${program} ${version} from ${source.name} into ${home}`);
    mkdirSync(cache, { recursive: true });
    // Only a finished install is moved into place, so an interrupted one leaves nothing to trip over.
    const scratch = mkdtempSync(join(cache, "partial-"));
    removeAtExit(scratch);
    try {
      const prefix = join(scratch, "prefix");
      await source.install(release, prefix);
      if (!isExecutable(join(prefix, "bin", program))) throw new Error(`it installed no bin/${program}`);
      if (isExecutable(path)) break; // Another run was quicker.
      rmSync(home, { recursive: true, force: true });
      renameSync(prefix, home);
    } catch (error) {
      failures.push(`  ${source.name}: ${(error as Error).message}`);
    } finally {
      rmSync(scratch, { recursive: true, force: true });
    }
  }
  if (isExecutable(path)) return path;
  const advice = `Put ${program} on the PATH, or set ${variableFor(release)} to it.`;
  throw new Error([`Found no ${program}.`, ...failures, advice].join("\n"));
}

function variableFor({ program }: Release): string {
  return `${program.toUpperCase()}_BIN`;
}
