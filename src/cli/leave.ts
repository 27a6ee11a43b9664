import { callAgent, CLIENT_FLAGS } from "./api-client.js";
import { parseCommandLine } from "./command-line.js";
import { print } from "./output.js";

export async function run(argv: string[]): Promise<number> {
  const line = parseCommandLine(
    {
      name: "leave",
      description: "Make a running agent take its services out of the catalog, leave the pool and exit.",
      flags: CLIENT_FLAGS,
      examples: ["tsagent leave", "tsagent leave --http-addr 127.0.0.1:9500 --token-file /run/secrets/token"],
    },
    argv,
  );
  await callAgent(line, "PUT", "/v1/agent/leave");
  await print("Graceful leave complete");
  return 0;
}
