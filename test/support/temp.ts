import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { removeAtExit } from "../../scripts/lib/janitor.js";

/** A new, empty directory, which goes when the test file's process ends. */
export function tempDir() {
  const path = mkdtempSync(join(tmpdir(), "tsagent-"));
  removeAtExit(path);
  return path;
}
