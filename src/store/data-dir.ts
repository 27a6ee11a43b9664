import { mkdir } from "node:fs/promises";
import { join, resolve } from "node:path";
import { errnoOf, messageOf, TsagentError } from "../runtime/errors.js";
import type { Logger } from "../runtime/logger.js";
import { type ConsulFiles, readConsulFiles } from "./consul-files.js";
import { Journal, syncDirectory, type WriteMode } from "./journal.js";
import { lockDirectory, type Unlock } from "./lock.js";

/** One file for each subject, so that damage to one spares the others. docs/data-directory.md gives their keys. */
const FILES = {
  node: "rewrite",
  keyring: "rewrite",
  tokens: "rewrite",
  servers: "rewrite",
  registrations: "append",
  ttl: "cache",
} satisfies Record<string, WriteMode>;

export type Journals = Record<keyof typeof FILES, Journal>;

export interface DataDir extends Journals {
  consul: ConsulFiles;
  close(): Promise<void>;
}

/** A directory that is there but takes no writes still opens. Each write then fails with its cause. */
const UNWRITABLE = ["EROFS", "EACCES", "EPERM", "ENOSPC", "EDQUOT"];

/** Ours is the `tsagent` folder inside `dataDir`, so Consul's own files are never touched. */
export async function openDataDir(dataDir: string, log: Logger): Promise<DataDir> {
  const root = resolve(dataDir);
  const path = join(root, "tsagent");
  const unlock = await claim(root, path, log);
  const journals: Partial<Journals> = {};
  const close = async (): Promise<void> => {
    await Promise.all(Object.values(journals).map((journal) => journal.close()));
    await unlock?.();
  };
  try {
    for (const [name, mode] of Object.entries(FILES)) {
      journals[name as keyof Journals] = await Journal.open(join(path, `${name}.state`), mode, log);
    }
    return { ...(journals as Journals), consul: await readConsulFiles(root, log), close };
  } catch (error) {
    await close();
    throw error;
  }
}

async function claim(root: string, path: string, log: Logger): Promise<Unlock | undefined> {
  try {
    if (await mkdir(path, { recursive: true, mode: 0o700 })) await syncDirectory(root);
    return await lockDirectory(path, log);
  } catch (error) {
    if (error instanceof TsagentError) throw error;
    if (!UNWRITABLE.includes(errnoOf(error) ?? "")) {
      throw new TsagentError("STORAGE_FAILED", `cannot use the data directory ${root}: ${messageOf(error)}`);
    }
    log.warn({ dataDir: root, reason: messageOf(error) }, "the data directory takes no writes");
    return undefined;
  }
}
