import type { AgentStatus } from "../agent/status.js";
import type { SyncState } from "../catalog/backlog.js";
import { callAgent, CLIENT_FLAGS } from "./api-client.js";
import { parseCommandLine } from "./command-line.js";
import { print, printJson, table } from "./output.js";

const NOT_READY = 2;

const because = (state: string, reason?: string): string => (reason ? `${state}: ${reason}` : state);
const syncText = (sync: SyncState): string => because(sync.state, sync.reason);

function render({
  version,
  ready,
  reason,
  node,
  membership,
  servers,
  services,
  checks,
  removals,
}: AgentStatus): string {
  const summary = [
    ["Ready", because(ready ? "yes" : "no", reason)],
    ["Node", `${node.name} at ${node.address} in ${node.datacenter}, ${syncText(node.sync)}`],
    ["Pool", because(`${membership.phase}, ${membership.members} known`, membership.reason)],
    ["Version", version],
  ];
  const sections = [
    [
      ["Server", "Address", "Last error"],
      ...servers.map((each) => [each.name, each.address, each.lastError ?? "-"]),
    ],
    [["Service", "Name", "Sync"], ...services.map(({ id, name, sync }) => [id, name, syncText(sync)])],
    [["Check", "Status", "Sync"], ...checks.map(({ id, status, sync }) => [id, status, syncText(sync)])],
    [["Removing", "Kind", "Sync"], ...removals.map(({ id, kind, sync }) => [id, kind, syncText(sync)])],
  ];
  return [summary, ...sections.filter((rows) => rows.length > 1)].map(table).join("\n\n");
}

export async function run(argv: string[]): Promise<number> {
  const line = parseCommandLine(
    {
      name: "status",
      description:
        "Show a running agent's membership, its servers and the sync state of each service and check. " +
        `Exits 0 if it is ready, ${NOT_READY} if it is not, and 1 if it cannot be asked.`,
      flags: [{ name: "json", help: "print the JSON of /v1/tsagent/status" }, ...CLIENT_FLAGS],
      examples: [
        "tsagent status",
        "tsagent status --http-addr https://127.0.0.1:8501 --ca-file ca.pem --json",
      ],
    },
    argv,
  );
  const status = await callAgent<AgentStatus>(line, "GET", "/v1/tsagent/status");
  await (line.isOn("json") ? printJson(status) : print(render(status)));
  return status.ready ? 0 : NOT_READY;
}
