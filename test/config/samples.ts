import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Block } from "../../src/input/document.js";
import { loadConfig } from "../../src/config/load.js";
import { tempDir } from "../support/temp.js";

export const KEY = "pUqJrVyVRj5jsiYEkM/tFQYfWyJIv4s3XkvDwy7Cu5s=";
export const OTHER_KEY = "cg8StVXbQJ0gPvMd9o7yrg==";

/** The same configuration in each format. */
export const sample = (format: "json" | "hcl") =>
  readFileSync(new URL(`../fixtures/config/client.${format}`, import.meta.url), "utf8");

export const loadHcl = (...texts: string[]) =>
  loadConfig(texts.map((text) => ({ name: "a.hcl", text, format: "hcl" })));

/** Writes files into a new folder, and returns its path. */
export function folderOf(files: Record<string, string | Buffer | object>) {
  const folder = tempDir();
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    const isRaw = typeof content === "string" || Buffer.isBuffer(content);
    writeFileSync(join(folder, name), isRaw ? content : JSON.stringify(content));
  }
  return folder;
}

export const fileOf = (name: string, content: string | Buffer | object) =>
  join(folderOf({ [name]: content }), name);

/** A parsed document as JSON.parse would give it. */
export function plain(value: unknown) {
  if (value instanceof Block)
    return Object.fromEntries(value.entries.map((entry) => [entry.key, plain(entry.value)]));
  return Array.isArray(value) ? value.map(plain) : value;
}
