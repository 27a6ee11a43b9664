import { mergeSettings, valueAt } from "../input/document.js";
import type { SecretFile } from "../runtime/secrets.js";
import { readTextFile } from "../runtime/text-file.js";
import { findConfigFiles, type Format, parseText } from "./files.js";
import { type Config, configKeys, normalised, refuseFaults } from "./keys.js";
import { type HostSettings, toSettings } from "./settings.js";

/** A file or directory; text from the command line or the environment; or keys that a flag stands for. */
export type Source =
  | { path: string; format?: Format }
  | { name: string; text: string; format: Format }
  | { name: string; keys: object };

export interface Loaded extends HostSettings {
  /** The keys that were accepted and have no effect. */
  ignoredKeys: string[];
  /** The files that were not read, or were empty. Each gets a warning. */
  skippedFiles: { path: string; reason: string }[];
  /** The config files and directories that were given. */
  paths: string[];
  /** The config files that the value of `key` came from. */
  filesSetting(key: string): string[];
  /** Where the token of the watches that name none came from. */
  watchTokenFile?: SecretFile<string>;
}

/** Merges `sources`, of which later ones win. Any fault rejects the whole. */
export async function loadConfig(sources: Source[], { asConsul = false } = {}): Promise<Loaded> {
  const ignored = new Set<string>();
  const skippedFiles: Loaded["skippedFiles"] = [];
  let config: Config = {};
  const given: { keys: Config; file?: string }[] = [];
  const add = (document: object, { flag, file }: { flag?: string; file?: string } = {}): void => {
    const keys = normalised(configKeys(document, { dialect: "file", path: "", flag, ignored, asConsul }));
    config = mergeSettings(config, keys);
    given.push({ keys, file });
  };

  for (const source of sources) {
    if ("keys" in source) add(source.keys, { flag: source.name });
    else if ("text" in source) add(await parseText(source.name, source.text, source.format));
    else {
      const { files, skipped } = findConfigFiles(source.path, source.format);
      for (const path of skipped) skippedFiles.push({ path, reason: "it is not named .json or .hcl" });
      for (const { path, format } of files) {
        const text = readTextFile(path);
        if (text.trim() === "") skippedFiles.push({ path, reason: "it is empty" });
        else add(await parseText(path, text, format), { file: path });
      }
    }
  }
  refuseFaults(config);
  return {
    ...(await toSettings(config, asConsul, ignored)),
    ignoredKeys: [...ignored],
    skippedFiles,
    filesSetting(key) {
      const setting = given.filter(({ keys }) => valueAt(keys, key) !== undefined);
      const addsUp = typeof valueAt(config, key) === "object";
      return (addsUp ? setting : setting.slice(-1)).flatMap(({ file }) => file ?? []);
    },
    paths: sources.flatMap((source) => ("path" in source ? [source.path] : [])),
  };
}
