import { loadConfig } from "../config/load.js";
import { configFormat } from "./agent-flags.js";
import { checkSettings } from "./check-settings.js";
import { parseCommandLine } from "./command-line.js";
import { printable } from "./log-format.js";
import { print } from "./output.js";

export async function run(argv: string[]): Promise<number> {
  const line = parseCommandLine(
    {
      name: "validate",
      description: "Check config files and directories, merged in the order given. Nothing is started.",
      operands: "<path...>",
      flags: [
        { name: "config-format", value: "json|hcl", help: "read the files as this, whatever their names" },
        { name: "quiet", help: "print only a fault" },
      ],
      examples: ["tsagent validate /consul/config", "tsagent validate base.hcl web.json"],
    },
    argv,
  );
  const format = configFormat(line);
  const settings = await loadConfig(
    line.operands.map((path) => ({ path, format })),
    { asConsul: true },
  );
  // As Consul does, it accepts a service's file without the files that will stand beside it.
  const unmet: string[] = [];
  await checkSettings(settings, (problem) => unmet.push(problem));
  if (line.isOn("quiet")) return 0;
  const { skippedFiles, ignoredKeys } = settings;
  for (const { path, reason } of skippedFiles) await print(printable(`Skipped ${path}: ${reason}`));
  for (const problem of unmet)
    await print(printable(`To start, this needs another file or a flag: ${problem}`));
  if (ignoredKeys.length > 0)
    await print(`Ignored, because tsagent does not use them: ${ignoredKeys.join(", ")}`);
  await print("Configuration is valid!");
  return 0;
}
