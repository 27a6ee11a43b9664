import { join } from "node:path";
import { Remembered } from "../agent/remembered.js";
import type { AgentSettings } from "../agent/settings.js";
import type { Grant } from "../rpc/tls/initial-configuration.js";
import { readConsulFiles } from "../store/consul-files.js";
import type { DataDir } from "../store/data-dir.js";
import { readStateFile } from "../store/files.js";
import { silentLogger } from "../runtime/logger.js";

/** The node ID, keys and tokens that the agent would use. It takes no lock and writes nothing. */
export function recall(settings: AgentSettings): Remembered {
  const { dataDir } = settings;
  if (!dataDir) return new Remembered(settings, undefined, silentLogger);
  const readOnly = {
    node: read(dataDir, "node"),
    keyring: read(dataDir, "keyring"),
    tokens: read(dataDir, "tokens"),
    consul: readConsulFiles(dataDir, silentLogger),
  };
  return new Remembered(settings, readOnly as DataDir, silentLogger);
}

export function storedGrant({ dataDir, disableKeyringFile }: AgentSettings): Grant | undefined {
  return dataDir && !disableKeyringFile
    ? (read(dataDir, "auto-config").entries.get("grant") as Grant)
    : undefined;
}

function read(dataDir: string, name: string): { entries: ReadonlyMap<string, unknown> } {
  return readStateFile(join(dataDir, "tsagent", `${name}.state`)).contents;
}
