import { execFileSync } from "node:child_process";
import { ROOT } from "../../scripts/lib/paths.js";

export function setup() {
  execFileSync(process.execPath, ["--import", "tsx", "scripts/build.ts"], { cwd: ROOT, stdio: "inherit" });
}
