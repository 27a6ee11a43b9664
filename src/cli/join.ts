import {
  AGENT_FLAGS,
  JOIN_FLAG,
  SERVICE_FLAGS,
  servicesFromFlags,
  settingsFromFlags,
} from "./agent-flags.js";
import { parseCommandLine, usageError } from "./command-line.js";
import { serve } from "./serve.js";

export function run(argv: string[]): Promise<number> {
  const line = parseCommandLine(
    {
      name: "join",
      description:
        "Join a Consul pool as a client node, and stay until SIGTERM or SIGINT. An address is an IP or a DNS " +
        "name, with an optional port (default: 8301). It is tried until it answers.",
      operands: "[address...]",
      flags: [...SERVICE_FLAGS, JOIN_FLAG, ...AGENT_FLAGS],
      examples: [
        "tsagent join consul.internal --service web:8080",
        "tsagent join 10.0.0.1 10.0.0.2 --service web:8080 --ttl 10s",
        "  curl -X PUT localhost:8500/v1/agent/check/pass/service:web",
        "TSAGENT_JOIN=consul.internal tsagent join --encrypt-file gossip.key --config-file web.json",
      ],
    },
    argv,
  );
  const services = servicesFromFlags(line);
  return serve(async () => {
    const settings = await settingsFromFlags(line, line.operands);
    const { agent } = settings;
    if (!agent.join?.length && !agent.autoConfig)
      throw usageError("give an address to join, such as: tsagent join consul.internal");
    return { ...settings, agent: { ...agent, services: [...(agent.services ?? []), ...services] } };
  });
}
