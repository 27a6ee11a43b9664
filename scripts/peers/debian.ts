import { mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { run } from "../lib/child.js";
import type { Source } from "./source.js";

/** Unpacks Debian 11's package from the machine's own mirror. The machine's apt state is left as it is. */
export const debian11: Source = {
  name: "Debian 11",
  async install({ program, version }, prefix) {
    const scratch = dirname(prefix);
    const keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
    writeFileSync(
      join(scratch, "sources.list"),
      `deb [signed-by=${keyring}] ${await mirror()} bullseye main\n`,
    );
    for (const folder of ["lists/partial", "parts"]) mkdirSync(join(scratch, folder), { recursive: true });
    const settings = [
      `Dir::Etc::SourceList=${scratch}/sources.list`,
      `Dir::Etc::SourceParts=${scratch}/parts`,
      `Dir::State::Lists=${scratch}/lists`,
      `Dir::Cache=${scratch}`,
      "Acquire::Languages=none",
      "Acquire::Retries=3",
    ].flatMap((setting) => ["-o", setting]);
    await run("apt-get", [...settings, "update", "--error-on=any"]);
    await run("apt-get", [...settings, "download", program], { cwd: scratch });
    const file = readdirSync(scratch).find((name) => name.startsWith(`${program}_${version}`));
    if (!file) throw new Error(`its ${program} is not version ${version}`);
    await run("dpkg-deb", ["--extract", file, "unpacked"], { cwd: scratch });
    renameSync(join(scratch, "unpacked", "usr"), prefix);
  },
};

export async function mirror(): Promise<string> {
  const codename = /^VERSION_CODENAME=(\w+)/m.exec(readFileSync("/etc/os-release", "utf8"))?.[1];
  const filters = [`Release: ${codename}`, "Component: main"];
  const uris = await run("apt-get", [
    "indextargets",
    "--no-release-info",
    "--format",
    "$(REPO_URI)",
    ...filters,
  ]);
  const [uri] = uris.split("\n");
  if (!uri) throw new Error("the machine's apt sources name no Debian mirror");
  return uri;
}
