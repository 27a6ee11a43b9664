// The packages inside our bundles are no dependencies of ours, so users learn of them from these two files.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./paths.js";

interface Manifest {
  name: string;
  version: string;
  license?: string;
}

function manifestIn(folder: string): Manifest {
  return JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
}

/** The licence of each bundled package, which minifying strips from the code. */
export function licenceNotices(packageFolders: string[]): string {
  const notices = packageFolders.map((folder) => {
    const { name, version, license } = manifestIn(folder);
    const files = readdirSync(folder).filter((file) => /^(licen[cs]e|notice)/i.test(file));
    if (files.length === 0 && !license) throw new Error(`${name} states no licence, so it cannot be bundled`);
    const texts = files.map((file) => readFileSync(join(folder, file), "utf8").trim());
    return [`${name} ${version}${license ? ` (${license})` : ""}`, ...texts].join("\n\n");
  });
  const rule = `\n\n${"-".repeat(80)}\n\n`;
  return `${["tsagent's bundles include these packages.", ...notices].join(rule)}\n`;
}

/** CycloneDX 1.5, with no timestamp or serial number, so that a build is repeatable. */
export function billOfMaterials(packageFolders: string[]): string {
  const tsagent = componentIn(ROOT);
  // One version may be installed in several folders.
  const components = new Map(packageFolders.map(componentIn).map((component) => [component.purl, component]));
  const bom = {
    bomFormat: "CycloneDX",
    specVersion: "1.5",
    version: 1,
    metadata: { component: tsagent },
    components: [...components.values()],
    dependencies: [{ ref: tsagent.purl, dependsOn: [...components.keys()] }],
  };
  return `${JSON.stringify(bom, null, 2)}\n`;
}

function componentIn(folder: string): { purl: string; [field: string]: unknown } {
  const { name, version, license } = manifestIn(folder);
  const purl = `pkg:npm/${name.replace("@", "%40")}@${version}`;
  const licenses = license ? [{ expression: license }] : undefined;
  return { type: "library", "bom-ref": purl, name, version, purl, licenses };
}
