import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { Remembered } from "../agent/remembered.js";
import type { Settings } from "../agent/settings.js";
import { readConsulFiles } from "../store/consul-files.js";
import type { DataDir } from "../store/data-dir.js";
import { parseJournal } from "../store/journal-format.js";
import { errnoOf, messageOf, TsagentError } from "../runtime/errors.js";
import { silentLogger } from "../runtime/logger.js";

/** The node ID, keys and tokens that the agent would use. It takes no lock and writes nothing. */
export async function recall(settings: Settings): Promise<Remembered> {
  const { dataDir } = settings;
  if (!dataDir) return new Remembered(settings, undefined, silentLogger);
  const read = async (name: keyof DataDir): Promise<{ entries: ReadonlyMap<string, unknown> }> => {
    const path = join(dataDir, "tsagent", `${name}.state`);
    try {
      return parseJournal(await readFile(path, "utf8")).contents;
    } catch (error) {
      if (errnoOf(error) === "ENOENT") return { entries: new Map() };
      throw new TsagentError("STORAGE_FAILED", `cannot read ${path}: ${messageOf(error)}`);
    }
  };
  const readOnly = {
    node: await read("node"),
    keyring: await read("keyring"),
    tokens: await read("tokens"),
    consul: await readConsulFiles(dataDir, silentLogger),
  };
  return new Remembered(settings, readOnly as DataDir, silentLogger);
}
