import { parseCommandLine } from "./command-line.js";
import { CONSUL_FLAGS, settingsFromConsulFlags } from "./consul-flags.js";
import { serve } from "./serve.js";

export function run(argv: string[]): Promise<number> {
  const line = parseCommandLine(
    {
      name: "agent",
      description: "Run in place of `consul agent`, with its flags (one dash or two) and config files.",
      flags: CONSUL_FLAGS,
      examples: [
        "tsagent agent -config-dir=/consul/config -data-dir=/consul/data",
        `tsagent agent -retry-join consul.internal -bind '{{ GetInterfaceIP "eth0" }}'`,
      ],
    },
    argv,
  );
  return serve(() => settingsFromConsulFlags(line));
}
