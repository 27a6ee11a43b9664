import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import type { Block } from "../input/document.js";
import { TsagentError } from "../runtime/errors.js";
import { reading } from "../runtime/text-file.js";
import { parseJson } from "./json.js";

export type Format = "json" | "hcl";

export async function parseText(name: string, text: string, format: Format): Promise<Block> {
  const lines = text.replace(/\r\n?/g, "\n");
  if (format === "json") return parseJson(name, lines);
  const { parseHcl } = await import("./hcl.js");
  return parseHcl(name, lines);
}

export interface ConfigFile {
  path: string;
  format: Format;
}

/** The file at `path`, or a directory's .json and .hcl files in name order. `format` admits any name. */
export function findConfigFiles(path: string, format?: Format): { files: ConfigFile[]; skipped: string[] } {
  const isDirectory = (each: string): boolean => reading(each, () => statSync(each).isDirectory());
  const formatOf = (each: string): Format | undefined =>
    format ?? (/\.(json|hcl)$/.exec(each.toLowerCase())?.[1] as Format | undefined);
  if (!isDirectory(path)) {
    const own = formatOf(path);
    if (own) return { files: [{ path, format: own }], skipped: [] };
    throw new TsagentError("INVALID_CONFIG", `${path}: name it .json or .hcl, or give --config-format`);
  }
  const files: ConfigFile[] = [];
  const skipped: string[] = [];
  for (const name of reading(path, () => readdirSync(path)).sort()) {
    const child = join(path, name);
    const own = formatOf(name);
    if (own && !isDirectory(child)) files.push({ path: child, format: own });
    // No warning for hidden files: editors and Kubernetes make them, and nobody expects them to be read.
    else if (!name.startsWith(".")) skipped.push(child);
  }
  return { files, skipped };
}
