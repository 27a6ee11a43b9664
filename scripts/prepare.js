// Builds the package whenever npm installs or packs it from source. It is JavaScript because it runs before tsx exists.
import { spawnSync } from "node:child_process";
import { basename, join } from "node:path";

const root = join(import.meta.dirname, "..");
// npm hands its own flags down, and these two would keep the build's tools from being installed here.
const { npm_config_global: isGlobal, npm_config_dry_run: _dryRun, ...env } = process.env;

if (
  isGlobal === "true" &&
  env.npm_config_install_links !== "true" &&
  basename(root).startsWith("git-clone")
) {
  console.error("npm would link tsagent to a temporary clone and then delete it. Add --install-links.");
  process.exit(1);
}

for (const args of [["scripts/setup.js"], ["--import", "tsx", "scripts/build.ts"]]) {
  const { status } = spawnSync(process.execPath, args, { cwd: root, env, stdio: "inherit" });
  if (status !== 0) process.exit(status ?? 1);
}
