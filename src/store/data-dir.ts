import { mkdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { errnoOf, messageOf, TsagentError } from "../runtime/errors.js";
import type { Logger } from "../runtime/logger.js";
import { CacheFile } from "./cache-file.js";
import { type ConsulFiles, readConsulFiles } from "./consul-files.js";
import { flushNameOf, readStateFile, setAside, type StateFile, storageError } from "./files.js";
import { Journal } from "./journal.js";
import { lockDirectory, type Unlock } from "./lock.js";
import { ReplacedFile } from "./replaced-file.js";

/** One file for each subject, so that damage to one spares the others. docs/data-directory.md gives their keys. */
export interface DataDir {
  node: ReplacedFile;
  keyring: ReplacedFile;
  tokens: ReplacedFile;
  servers: ReplacedFile;
  autoConfig: ReplacedFile;
  registrations: Journal;
  ttl: CacheFile;
  consul: ConsulFiles;
  close(): Promise<void>;
}

const FILE_NAMES = ["node", "keyring", "tokens", "servers", "auto-config", "registrations", "ttl"] as const;

/** A directory that is there but takes no writes still opens. Each write then fails with its cause. */
const UNWRITABLE = ["EROFS", "EACCES", "EPERM", "ENOSPC", "EDQUOT"];

/** Ours is the `tsagent` folder inside `dataDir`, so Consul's own files are never touched. */
export async function openDataDir(dataDir: string, log: Logger): Promise<DataDir> {
  const root = resolve(dataDir);
  const path = join(root, "tsagent");
  const unlock = await claim(root, path, log);
  // All are read before any is written, so that a directory of a newer format is left as it is.
  const read = {} as Record<(typeof FILE_NAMES)[number], StateFile>;
  try {
    for (const name of FILE_NAMES) read[name] = readStateFile(join(path, `${name}.state`));
  } catch (error) {
    await unlock?.();
    throw error;
  }
  for (const file of Object.values(read)) if (file.damaged) setAside(file, log);

  const files = {
    node: new ReplacedFile(read.node),
    keyring: new ReplacedFile(read.keyring),
    tokens: new ReplacedFile(read.tokens),
    servers: new ReplacedFile(read.servers),
    autoConfig: new ReplacedFile(read["auto-config"]),
    registrations: new Journal(read.registrations, log),
    ttl: new CacheFile(read.ttl, log),
  };
  const close = async (): Promise<void> => {
    await Promise.all(Object.values(files).map((file) => file.close()));
    await unlock?.();
  };
  return { ...files, consul: readConsulFiles(root, log), close };
}

async function claim(root: string, path: string, log: Logger): Promise<Unlock | undefined> {
  try {
    if (mkdirSync(path, { recursive: true, mode: 0o700 })) void flushNameOf(path);
    return await lockDirectory(path, log);
  } catch (error) {
    if (error instanceof TsagentError) throw error;
    if (!UNWRITABLE.includes(errnoOf(error) ?? "")) throw storageError("use the data directory", root, error);
    log.warn({ dataDir: root, reason: messageOf(error) }, "the data directory takes no writes");
    return undefined;
  }
}
