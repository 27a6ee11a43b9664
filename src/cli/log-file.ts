import { closeSync, openSync, readdirSync, rmSync, writeSync } from "node:fs";
import { join, parse } from "node:path";
import type { LogFileSettings } from "../config/settings.js";
import { type Clock, systemClock } from "../runtime/clock.js";
import { messageOf, TsagentError } from "../runtime/errors.js";

const DAY_MS = 24 * 3600_000;

/** Writes to files named as Consul's are, `<name>-<Unix nanoseconds>.log`, and rotates them by age and size. */
export function openLogFile(settings: LogFileSettings, clock: Clock = systemClock): (line: string) => void {
  const { path, rotateBytes, rotateMs, maxFiles = 0 } = settings;
  const { dir, name, ext } = parse(path.endsWith("/") ? `${path}consul.log` : path);
  const [prefix, suffix] = [`${name}-`, ext || ".log"];
  const isOurs = (file: string): boolean =>
    file.startsWith(prefix) &&
    file.endsWith(suffix) &&
    /^\d{19}$/.test(file.slice(prefix.length, -suffix.length));
  let fd: number | undefined;
  let stamp = 0n;
  let openedAt = 0;
  let written = 0;

  const rotate = (): void => {
    const now = BigInt(Math.floor(clock.wallNow())) * 1_000_000n;
    stamp = now > stamp ? now : stamp + 1n;
    const older = readdirSync(dir || ".")
      .filter(isOurs)
      .sort();
    const previous = fd;
    fd = openSync(join(dir, `${prefix}${stamp}${suffix}`), "ax", 0o640);
    [openedAt, written] = [clock.now(), 0];
    if (previous !== undefined) closeSync(previous);
    const expired = maxFiles < 0 ? older : older.slice(0, -maxFiles);
    for (const file of expired) rmSync(join(dir, file), { force: true });
  };

  try {
    rotate();
  } catch (error) {
    throw new TsagentError("INVALID_CONFIG", `log_file: ${messageOf(error)}`);
  }
  return (line) => {
    try {
      if (clock.now() - openedAt >= (rotateMs || DAY_MS) || written >= (rotateBytes || Infinity)) rotate();
      written += writeSync(fd!, line);
    } catch {
      // The console has the line too, and a full disk must not stop the agent.
    }
  };
}
