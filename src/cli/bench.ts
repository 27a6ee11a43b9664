import { writeFileSync } from "node:fs";
import { htmlChart, svgChart } from "../load/chart.js";
import {
  describePlan,
  type Progress,
  progressLine,
  type Report,
  tablesOf,
  verdictOf,
} from "../load/report.js";
import { LoadRun } from "../load/run.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import {
  BENCH_COMMAND,
  outputsFromFlags,
  planFromFlags,
  sharedRunFromFlags,
  targetFromFlags,
} from "./bench/flags.js";
import { serverApis } from "./bench/server-api.js";
import { parseCommandLine } from "./command-line.js";
import { printable } from "./log-format.js";
import { print, printJson, table } from "./output.js";
import { trapSignals } from "./signals.js";

const EXIT = { held: 0, gave: 2, SIGHUP: 129, SIGINT: 130, SIGTERM: 143 };
/** How often a log, as opposed to a terminal, gets a line while nothing of note happens. */
const QUIET_LINE_EVERY_MS = 10_000;
const CLEAR_LINE = "\r\x1b[K";

export async function run(argv: string[]): Promise<number> {
  const line = parseCommandLine(BENCH_COMMAND, argv);
  const plan = planFromFlags(line);
  const target = await targetFromFlags(line, plan);
  const sharedRun = sharedRunFromFlags(line, plan);
  const apis = serverApis(line.list("server-http"), target.agent);
  const { json, chart } = outputsFromFlags(line);

  const ending = new AbortController();
  const signals = trapSignals();
  void signals.stop.then((signal) => ending.abort(signal));
  signals.hangUp.on(() => ending.abort("SIGHUP"));
  // Dying of a bug would leave every node in the pool as failed.
  process.on("uncaughtException", (error) => ending.abort(error));

  const display = progressDisplay();
  const load = new LoadRun(plan, target, {
    signal: ending.signal,
    onProgress: display.show,
    sharedRun,
    serverApis: apis,
  });
  const { run, generator } = load.names;
  await print(
    `Nodes and services are named ${run}-*.${sharedRun ? ` This generator is ${generator}.` : ""} Ctrl-C ends the run and cleans up.`,
    process.stderr,
  );
  const report = await load.run().finally(display.clear);
  const cause: unknown = ending.signal.reason;
  if (cause instanceof Error) throw cause;

  await (json === "-" ? printJson(report) : print(asText(report)));
  if (json !== undefined && json !== "-") save(json, JSON.stringify(report, null, 2));
  if (chart !== undefined) save(chart, /\.svg$/i.test(chart) ? svgChart(report) : htmlChart(report));
  return EXIT[(cause as keyof typeof EXIT | undefined) ?? (report.problems.length > 0 ? "gave" : "held")];
}

function asText(report: Report): string {
  const verdict = verdictOf(report).map(printable).join("\n");
  return [printable(describePlan(report)), ...tablesOf(report).map(table), verdict].join("\n\n");
}

function save(path: string, text: string): void {
  try {
    writeFileSync(path, `${text}\n`);
  } catch (error) {
    throw new TsagentError("STORAGE_FAILED", `cannot write ${JSON.stringify(path)}: ${messageOf(error)}`);
  }
}

/** On standard error: one line that a terminal redraws, or else a line for each piece of news. */
function progressDisplay(): { show: (progress: Progress) => void; clear: () => void } {
  const { stderr } = process;
  const redraws = stderr.isTTY && process.env.TERM !== "dumb";
  let shown = { news: "", atMs: 0 };
  const show = (progress: Progress): void => {
    const line = progressLine(progress);
    if (redraws) return void stderr.write(CLEAR_LINE + line.slice(0, (stderr.columns || 80) - 1));
    const { phase, strained, falseFailures, otherFailures, ghosts, lostUpdates, elapsedMs } = progress;
    const news = [phase, strained, falseFailures, otherFailures, ghosts, lostUpdates].join();
    if (news === shown.news && elapsedMs - shown.atMs < QUIET_LINE_EVERY_MS) return;
    shown = { news, atMs: elapsedMs };
    void print(line, stderr);
  };
  return { show, clear: () => void (redraws && stderr.write(CLEAR_LINE)) };
}
