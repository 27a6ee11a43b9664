import { run } from "../lib/child.js";
import { findOnPath } from "../lib/programs.js";
import type { Source } from "./source.js";

/** The programs whose packages have another name. */
const PACKAGES: Record<string, string> = { node: "nodejs" };

export function condaForge(path?: string): Source {
  return {
    name: "conda-forge",
    async install({ program, version }, prefix) {
      const tool = ["micromamba", "mamba", "conda"].map((name) => findOnPath(name, path)).find(Boolean);
      if (!tool) throw new Error("none of micromamba, mamba and conda is on the PATH");
      const channel = ["--override-channels", "--channel", "conda-forge"];
      await run(tool, [
        "create",
        "--yes",
        "--quiet",
        "--prefix",
        prefix,
        ...channel,
        `${PACKAGES[program] ?? program}=${version}`,
      ]);
    },
  };
}
