// Replaces a file so that a reader sees all of the old text or all of the new.
import { randomBytes } from "node:crypto";
import type { Stats } from "node:fs";
import { link, open, readFile, readlink, realpath, rename, rm, stat } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { errnoOf, messageOf, TsagentError } from "../runtime/errors.js";

const IS_A_MOUNT = "it is mounted as a single file, which cannot be replaced. Mount its directory instead";
const REASONS: Record<string, string> = {
  ENOENT: "its directory does not exist",
  EACCES: "this user must be able to read it, and to create files in its directory",
  EROFS: "its directory is on a read-only file system. Mount a tmpfs or a volume there",
  ENOSPC: "the disk is full",
  EBUSY: IS_A_MOUNT,
  EXDEV: IS_A_MOUNT,
};

interface Target {
  path: string;
  /** Beside the file, as a rename needs. Hidden and with its own ending, so that `include *.conf` passes over it. */
  draft: string;
  existing: Stats | undefined;
}

/** Resolves to whether the file had to change. */
export function replaceFile(path: string, text: string): Promise<boolean> {
  const bytes = Buffer.from(text);
  return withTarget(path, async (target) => {
    if (target.existing?.size === bytes.length && bytes.equals(await readFile(target.path))) return false;
    await writeDraft(target, bytes);
    await rename(target.draft, target.path);
    return true;
  });
}

/** Finds at the start what would otherwise fail only at the first change. */
export function checkReplaceable(path: string): Promise<void> {
  return withTarget(path, async (target) => {
    await writeDraft(target, Buffer.alloc(0));
    await rm(target.draft);
    // Like a rename, a link cannot cross mounts. Its other failures say nothing about a rename.
    await link(target.path, target.draft).catch((error: unknown) => {
      if (errnoOf(error) === "EXDEV") throw error;
    });
  });
}

async function withTarget<T>(given: string, act: (target: Target) => Promise<T>): Promise<T> {
  let draft: string | undefined;
  try {
    const existing = await stat(given).catch((error: unknown) => {
      if (errnoOf(error) !== "ENOENT") throw error;
      return undefined;
    });
    if (existing && !existing.isFile()) throw new Error("it is not a regular file");
    const path = await behindLinks(given);
    draft = join(dirname(path), `.${basename(path)}.${randomBytes(4).toString("hex")}.tmp`);
    return await act({ path, draft, existing });
  } catch (error) {
    const reason = REASONS[errnoOf(error) ?? ""] ?? messageOf(error);
    throw new TsagentError("STORAGE_FAILED", `cannot write ${given}: ${reason}`);
  } finally {
    if (draft) await rm(draft, { force: true }).catch(() => {});
  }
}

/** Unlike `realpath`, this also follows a link to a file that does not exist yet. `stat` has ruled out a loop. */
async function behindLinks(path: string): Promise<string> {
  const next = await readlink(path).catch(() => undefined);
  return next === undefined ? path : behindLinks(resolve(await realpath(dirname(path)), next));
}

async function writeDraft({ draft, existing }: Target, bytes: Buffer): Promise<void> {
  const file = await open(draft, "wx", existing ? 0o600 : 0o644);
  try {
    await file.writeFile(bytes);
    if (existing) {
      // Only root may give a file away, and others may choose only among their own groups.
      await file
        .chown(existing.uid, existing.gid)
        .catch(() => file.chown(-1, existing.gid))
        .catch(() => {});
      await file.chmod(existing.mode & 0o777);
    }
    await file.sync();
  } finally {
    await file.close();
  }
}
