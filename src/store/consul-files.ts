import { readFileSync } from "node:fs";
import { join } from "node:path";
import { errnoOf, messageOf } from "../runtime/errors.js";
import type { Logger } from "../runtime/logger.js";
import { UUID } from "../catalog/validate.js";

/** What Consul's client left in a data directory. We only ever read it. */
export interface ConsulFiles {
  nodeId?: string;
  keys?: string[];
}

export function readConsulFiles(dataDir: string, log: Logger): ConsulFiles {
  const read = <T>(name: string, parse: (text: string) => T | undefined): T | undefined => {
    const file = join(dataDir, name);
    try {
      const value = parse(readFileSync(file, "utf8").trim());
      if (value === undefined) log.warn({ file }, "ignoring a damaged file of Consul's");
      return value;
    } catch (error) {
      if (errnoOf(error) !== "ENOENT")
        log.warn({ file, reason: messageOf(error) }, "cannot read a file of Consul's");
      return undefined;
    }
  };
  return {
    nodeId: read("node-id", (text) => (UUID.test(text.toLowerCase()) ? text.toLowerCase() : undefined)),
    keys: read("serf/local.keyring", parseKeyring),
  };
}

function parseKeyring(text: string): string[] | undefined {
  const isKey = (key: unknown): boolean =>
    typeof key === "string" && [16, 24, 32].includes(Buffer.from(key, "base64").length);
  try {
    const keys: unknown = JSON.parse(text);
    return Array.isArray(keys) && keys.length > 0 && keys.every(isKey) ? keys : undefined;
  } catch {
    // Not passed on, because its message quotes the text, which is secret.
    return undefined;
  }
}
