import { diagnose } from "../doctor/doctor.js";
import { count, type Finding } from "../doctor/findings.js";
import { type Read, type Reads, readsOfWatches } from "../doctor/reads.js";
import { readTextFile } from "../runtime/text-file.js";
import type { Kind } from "../templates/readings.js";
import { AGENT_FLAGS, asFlag, JOIN_FLAG, SERVICE_FLAGS, settingsFromFlags } from "./agent-flags.js";
import { withAwsSource } from "./aws-source.js";
import { type CommandLine, parseCommandLine, usageError } from "./command-line.js";
import { jsonLine } from "./log-format.js";
import { print, table } from "./output.js";
import { withServices } from "./run/deferred-services.js";
import { planOf, RUN_FLAGS, type RunPlan } from "./run/flags.js";

const RULE_BY_KIND: Record<Kind, Read["rule"]> = { services: "service", kv: "key", kv_prefix: "key_prefix" };

export async function run(argv: string[]): Promise<number> {
  const { line, addresses } = parse(argv);
  const plan = planOf(line);
  const { agent, watches } = await settingsFromFlags(line, addresses);
  if (!agent.join?.length && !agent.autoConfig)
    throw usageError("give an address to examine, such as: tsagent doctor consul.internal");
  const reads = await readsOf(plan);
  reads.known.unshift(...readsOfWatches(watches));
  const findings = await diagnose(await withAwsSource(withServices(agent, plan)), reads, asFlag);
  const ok = findings.every(({ status }) => status !== "fault");
  await print(line.isOn("json") ? jsonLine(JSON.stringify({ ok, findings })).trimEnd() : report(findings));
  return ok ? 0 : 1;
}

/** `doctor` may stand before a whole line, before its `run`, or in its place. The line's command is never started. */
function parse(argv: string[]): { line: CommandLine; addresses: string[] } {
  const firstWord = argv.findIndex((word) => !/^--?json(=|$)/.test(word));
  if (argv[firstWord + 1] === "run" && /(^|\/)tsagent$/.test(argv[firstWord]!))
    return parse(argv.toSpliced(firstWord, 1));
  const isBeforeRun = argv[firstWord] === "run";
  const ours = argv.includes("--") ? argv.slice(0, argv.indexOf("--")) : argv;
  const line = parseCommandLine(
    {
      name: "doctor",
      description:
        "Say why a join or a sync would fail, and how to fix it. Give it the flags and files that you give " +
        "join, or a whole run line. It starts no command, leaves nothing in the pool or the catalog, and exits " +
        "with 1 if it finds a fault.",
      operands: "[address...]",
      wrapsCommand: isBeforeRun,
      flags: [
        { name: "json", help: "print the findings as JSON" },
        ...SERVICE_FLAGS,
        JOIN_FLAG,
        ...AGENT_FLAGS,
        ...RUN_FLAGS.map((flag) => ({ ...flag, help: undefined })),
      ],
      examples: [
        "tsagent doctor consul.internal",
        "tsagent doctor consul.internal --config-file secure.json --service web:8080 --json",
        "tsagent doctor run --join consul.internal --service api:9000 --wait-for db -- ./api",
      ],
    },
    isBeforeRun ? ours.toSpliced(firstWord, 1) : ours,
  );
  return { line, addresses: isBeforeRun ? [] : line.operands };
}

async function readsOf({ waitFor, watch, templates }: RunPlan): Promise<Reads> {
  const known: Read[] = [
    ...waitFor.map((name) => ({ rule: "service" as const, name, reader: "--wait-for" })),
    ...watch.map((name) => ({ rule: "service" as const, name, reader: "--watch" })),
  ];
  const untold: string[] = [];
  for (const { source } of templates) {
    const { Template } = await import("../templates/template.lazy.js");
    for (const { kind, name, place } of Template.compile(source, readTextFile(source)).lookups()) {
      if (name === undefined) untold.push(place);
      else known.push({ rule: RULE_BY_KIND[kind], name, reader: place });
    }
  }
  return { known, untold };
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
