import { formatEndpoint } from "../runtime/address.js";
import { callAgent, CLIENT_FLAGS } from "./api-client.js";
import { parseCommandLine } from "./command-line.js";
import { print, printJson, table } from "./output.js";

interface Member {
  Name: string;
  Addr: string;
  Port: number;
  Status: number;
  Tags: Record<string, string | undefined>;
}

const STATUSES = ["none", "alive", "leaving", "left", "failed"];

function row({ Name, Addr, Port, Status, Tags }: Member): string[] {
  return [
    Name,
    formatEndpoint({ host: Addr, port: Port }),
    STATUSES[Status] ?? "unknown",
    Tags.role === "consul" ? "server" : "client",
    Tags.tsagent ? `tsagent ${Tags.tsagent}` : `consul ${Tags.build?.split(":")[0] ?? ""}`,
    Tags.dc ?? "",
  ];
}

export async function run(argv: string[]): Promise<number> {
  const line = parseCommandLine(
    {
      name: "members",
      description: "List the members of the pool, as a running agent sees them.",
      flags: [{ name: "json", help: "print Consul's JSON, with every tag" }, ...CLIENT_FLAGS],
      examples: ["tsagent members", "CONSUL_HTTP_ADDR=unix:///run/consul.sock tsagent members --json"],
    },
    argv,
  );
  const members = await callAgent<Member[]>(line, "GET", "/v1/agent/members");
  members.sort((a, b) => (a.Name < b.Name ? -1 : 1));
  if (line.isOn("json")) await printJson(members);
  else await print(table([["Node", "Address", "Status", "Type", "Build", "DC"], ...members.map(row)]));
  // An agent always knows itself, so only a token can have hidden everyone.
  if (members.length === 0)
    await print("tsagent: no member is visible without a token that has node read", process.stderr);
  return 0;
}
