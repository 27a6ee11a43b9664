import { randomInt } from "node:crypto";
import { mkdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { removeAtExit } from "../../scripts/lib/janitor.js";

const unused: string[] = [];

/** Takes a /24 for this process. A directory is the lock, so test runs that share a machine never meet. */
function claimBlock() {
  for (;;) {
    const block = `127.${randomInt(128, 255)}.${randomInt(256)}`;
    const lock = join(tmpdir(), `tsagent-${block}.lock`);
    try {
      mkdirSync(lock);
    } catch (error) {
      if (error.code === "EEXIST") continue;
      throw error;
    }
    removeAtExit(lock);
    return block;
  }
}

/**
 * A loopback address that nobody else has, so every default port is free on it.
 * Its bytes are not ASCII, which exposes code that reads them as text.
 */
export function newIp() {
  if (unused.length === 0) {
    const block = claimBlock();
    for (let host = 1; host < 255; host++) unused.push(`${block}.${host}`);
  }
  return unused.shift()!;
}

/** A node name that follows from an address, and so is as unique. */
export const nameAt = (prefix: string, ip: string) => `${prefix}-${ip.split(/[.:]+/).slice(-2).join("-")}`;
