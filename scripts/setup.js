// Installs the locked dependencies unless they are there. It is JavaScript because it runs before tsx exists.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";

const root = join(import.meta.dirname, "..");
const read = (path) => JSON.parse(readFileSync(join(root, path), "utf8"));
const { packages } = read("package-lock.json");

function isInstalled(name) {
  const folder = `node_modules/${name}`;
  const manifest = `${folder}/package.json`;
  return existsSync(join(root, manifest)) && read(manifest).version === packages[folder].version;
}

if (!Object.keys(packages[""].devDependencies).every(isInstalled)) {
  const command = "npm ci --include=dev --ignore-scripts --no-audit --no-fund";
  console.error(`Installing dependencies: ${command}`);
  process.exitCode = spawnSync(command, { cwd: root, shell: true, stdio: ["ignore", 2, 2] }).status ?? 1;
}
