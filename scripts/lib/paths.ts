import { join } from "node:path";

export const ROOT = join(import.meta.dirname, "..", "..");
export const DIST = join(ROOT, "dist");
export const CACHE = join(ROOT, ".cache");
export const TSAGENT_BIN = join(ROOT, "bin", "tsagent");
