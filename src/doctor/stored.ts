import { join } from "node:path";
import { Remembered } from "../agent/remembered.js";
import type { AgentSettings } from "../agent/settings.js";
import { readConsulFiles } from "../store/consul-files.js";
import type { DataDir } from "../store/data-dir.js";
import { readStateFile } from "../store/files.js";
import { silentLogger } from "../runtime/logger.js";

/** The node ID, keys and tokens that the agent would use. It takes no lock and writes nothing. */
export function recall(settings: AgentSettings): Remembered {
  const { dataDir } = settings;
  if (!dataDir) return new Remembered(settings, undefined, silentLogger);
  const read = (name: keyof DataDir): { entries: ReadonlyMap<string, unknown> } =>
    readStateFile(join(dataDir, "tsagent", `${name}.state`)).contents;
  const readOnly = {
    node: read("node"),
    keyring: read("keyring"),
    tokens: read("tokens"),
    consul: readConsulFiles(dataDir, silentLogger),
  };
  return new Remembered(settings, readOnly as DataDir, silentLogger);
}
