import { type FileHandle, open, readdir, rm } from "node:fs/promises";
import { join, parse } from "node:path";
import type { LogFileSettings } from "../config/settings.js";
import { type Clock, systemClock } from "../runtime/clock.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import type { WriteSome } from "./line-writer.js";

const DAY_MS = 24 * 3600_000;

/** Writes to files named as Consul's are, `<name>-<Unix nanoseconds>.log`, and rotates them by age and size. */
export async function openLogFile(settings: LogFileSettings, clock: Clock = systemClock): Promise<WriteSome> {
  const { path, rotateBytes, rotateMs, maxFiles = 0 } = settings;
  const { dir, name, ext } = parse(path.endsWith("/") ? `${path}consul.log` : path);
  const prefix = `${name}-`;
  const suffix = ext || ".log";
  const isOurs = (file: string): boolean =>
    file.startsWith(prefix) &&
    file.endsWith(suffix) &&
    /^\d{19}$/.test(file.slice(prefix.length, -suffix.length));
  let current: FileHandle | undefined;
  let stamp = 0n;
  let openedAt = 0;
  let written = 0;

  const rotate = async (): Promise<void> => {
    const now = BigInt(Math.floor(clock.wallNow())) * 1_000_000n;
    stamp = now > stamp ? now : stamp + 1n;
    const older = (await readdir(dir || ".")).filter(isOurs).sort();
    const previous = current;
    current = await open(join(dir, `${prefix}${stamp}${suffix}`), "ax", 0o640);
    openedAt = clock.now();
    written = 0;
    await previous?.close();
    const expired = maxFiles < 0 ? older : older.slice(0, -maxFiles);
    for (const file of expired) await rm(join(dir, file), { force: true });
  };

  try {
    await rotate();
  } catch (error) {
    throw new TsagentError("INVALID_CONFIG", `log_file: ${messageOf(error)}`);
  }
  return async (bytes) => {
    if (clock.now() - openedAt >= (rotateMs || DAY_MS) || written >= (rotateBytes || Infinity))
      await rotate();
    const { bytesWritten } = await current!.write(bytes);
    written += bytesWritten;
    return bytesWritten;
  };
}
