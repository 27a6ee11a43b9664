import { diagnose } from "../doctor/doctor.js";
import { count, type Finding } from "../doctor/findings.js";
import {
  AGENT_FLAGS,
  JOIN_FLAG,
  SERVICE_FLAGS,
  servicesFromFlags,
  settingsFromFlags,
} from "./agent-flags.js";
import { parseCommandLine, usageError } from "./command-line.js";
import { jsonLine } from "./log-format.js";
import { print, table } from "./output.js";

export async function run(argv: string[]): Promise<number> {
  const line = parseCommandLine(
    {
      name: "doctor",
      description:
        "Say why a join or a sync would fail, and how to fix it. Give it the flags and files that you give " +
        "join. It leaves nothing in the pool or the catalog, and exits with 1 if it finds a fault.",
      operands: "[address...]",
      flags: [
        { name: "json", help: "print the findings as JSON" },
        ...SERVICE_FLAGS,
        JOIN_FLAG,
        ...AGENT_FLAGS,
      ],
      examples: [
        "tsagent doctor consul.internal",
        "tsagent doctor consul.internal --config-file secure.json --service web:8080 --json",
      ],
    },
    argv,
  );
  const { agent } = await settingsFromFlags(line, line.operands);
  if (!agent.join?.length)
    throw usageError("give an address to examine, such as: tsagent doctor consul.internal");
  const findings = await diagnose({
    ...agent,
    services: [...(agent.services ?? []), ...servicesFromFlags(line)],
  });
  const ok = findings.every(({ status }) => status !== "fault");
  await print(line.isOn("json") ? jsonLine(JSON.stringify({ ok, findings })).trimEnd() : report(findings));
  return ok ? 0 : 1;
}

function report(findings: Finding[]): string {
  const rows = findings.flatMap(({ check, status, detail, fix }) => [
    [status === "fault" ? "FAULT" : status, check, detail],
    ...(fix ? [["", "", `fix: ${fix}`]] : []),
  ]);
  const total = (wanted: Finding["status"]): string =>
    count(findings.filter(({ status }) => status === wanted).length, wanted);
  return `${table(rows)}\n\n${total("fault")}, ${total("warning")}`;
}
