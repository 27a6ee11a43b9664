import { constants } from "node:os";
import { resolve } from "node:path";
import type { CheckDefinition, Probe, ServiceDefinition } from "../../catalog/definitions.js";
import { parseCheckAddress } from "../../checks/dial.js";
import { shellArgs } from "../../runtime/command.js";
import { messageOf } from "../../runtime/errors.js";
import { REAL_TIME_SIGNALS } from "../../runtime/real-time-signals.js";
import type { TemplatePaths } from "../../templates/rendered-file.js";
import { AGENT_FLAGS, JOIN_FLAG, SERVICE_FLAGS, servicesFromFlags } from "../agent-flags.js";
import { type CommandLine, type Flag, parseCommandLine, usageError } from "../command-line.js";
import { isTerminal } from "../standard-streams.js";

// Withdrawing takes 1.5 s at worst and leaving 2 s, so with these a stop fits the 10 s that Docker allows.
const DEFAULT_DRAIN_MS = 1_000;
const DEFAULT_STOP_TIMEOUT_MS = 5_000;
const DEFAULT_CHECK_INTERVAL_MS = 2_000;

/** Servers give meanings of their own to all of these. */
const SERVER_SIGNALS: NodeJS.Signals[] = [
  "SIGHUP",
  "SIGQUIT",
  "SIGUSR1",
  "SIGUSR2",
  "SIGWINCH",
  "SIGALRM",
  "SIGCONT",
  "SIGTTIN",
  "SIGTTOU",
  "SIGPWR",
];
/** Passed on to the command. */
export const FORWARDED_SIGNALS = [...SERVER_SIGNALS, ...REAL_TIME_SIGNALS];

export const RUN_FLAGS: Flag[] = [
  { name: "check-http", value: "url", help: "each --service is healthy only while this answers 2xx" },
  { name: "check-tcp", value: "host:port", help: "... while this accepts connections" },
  { name: "check-cmd", value: "line", help: "... while this shell line exits with 0" },
  { name: "check-interval", value: "duration", help: "how often those checks run (default: 2s)" },
  { name: "check-timeout", value: "duration", help: "how long they may take (default: 10s; 30s for a line)" },
  { name: "list-at-start", help: "list a service with no check without waiting for its port to open" },
  { name: "drain", value: "duration", help: "between leaving the catalog and signalling (default: 1s)" },
  {
    name: "drain-signal",
    value: "name",
    repeatable: true,
    help: "drain before passing this on, or none (default: QUIT, WINCH, USR1, RTMIN+3)",
  },
  { name: "stop-timeout", value: "duration", help: "between signalling and killing (default: 5s)" },
  { name: "wait-for", value: "service", repeatable: true, help: "start once this has a healthy instance" },
  {
    name: "wait-timeout",
    value: "duration",
    help: "give up if the command is still held after this (default: never)",
  },
  {
    name: "template",
    value: "source:file",
    repeatable: true,
    help: "keep a file rendered from a Liquid template",
  },
  {
    name: "reload-signal",
    value: "name",
    help: "what the command gets when a file changes, or none (default: HUP)",
  },
  { name: "watch", value: "service", repeatable: true, help: "follow this service's healthy instances" },
  {
    name: "on-change",
    value: "line",
    help: "a shell line to run when they change (JSON on stdin), or a file does",
  },
];

export interface RunPlan {
  line: CommandLine;
  command: string[];
  services: ServiceDefinition[];
  listsAtStart: boolean;
  drainMs: number;
  drainSignals: NodeJS.Signals[];
  stopTimeoutMs: number;
  waitFor: string[];
  waitTimeoutMs: number | undefined;
  watch: string[];
  onChange: string;
  templates: TemplatePaths[];
  reloadSignal: NodeJS.Signals | undefined;
}

export function parseRunFlags(argv: string[]): RunPlan {
  const line = parseCommandLine(
    {
      name: "run",
      description:
        "Run a command, and list its services in Consul for as long as it serves. On a signal that may stop it, " +
        "they are taken out first, and then the command gets the signal. Other signals are passed on at once. " +
        "The exit status is the command's.",
      operands: "[command...]",
      wrapsCommand: true,
      flags: [JOIN_FLAG, ...SERVICE_FLAGS, ...RUN_FLAGS, ...AGENT_FLAGS],
      examples: [
        "tsagent run --join consul.internal --service web:8080 -- nginx -g 'daemon off;'",
        "tsagent run --join consul.internal --service api:9000 --check-tcp :9000 --wait-for db -- ./api",
        "tsagent run --join consul.internal --template upstreams.liquid:upstreams.conf -- ./proxy",
      ],
    },
    argv,
  );
  if (!line.operands[0]) throw usageError("give the command to run after --. See tsagent run --help");
  return planOf(line);
}

export function planOf(line: CommandLine): RunPlan {
  const needs = (flag: string, ...others: string[]): void => {
    if (line.last(flag) && !others.some((other) => line.last(other)))
      throw usageError(`--${flag} needs ${others.map((other) => `--${other}`).join(" or ")}`);
  };
  const checkFlags = ["check-http", "check-tcp", "check-cmd"];
  for (const flag of checkFlags) needs(flag, "service");
  needs("check-interval", ...checkFlags);
  needs("check-timeout", ...checkFlags);
  needs("wait-timeout", "wait-for", "template", "watch");
  needs("watch", "on-change");
  needs("on-change", "watch", "template");
  needs("reload-signal", "template");
  for (const { name, value, source } of line.given) {
    if (value.trim() === "" && RUN_FLAGS.some((flag) => flag.name === name))
      throw usageError(`${source} is empty`);
  }

  const probes = probesOf(line);
  return {
    line,
    command: line.operands,
    services: servicesFromFlags(line).map((service) => withChecks(service, probes)),
    listsAtStart: line.isOn("list-at-start"),
    drainMs: durationOf(line, "drain") ?? DEFAULT_DRAIN_MS,
    drainSignals: drainSignalsOf(line),
    stopTimeoutMs: durationOf(line, "stop-timeout") ?? DEFAULT_STOP_TIMEOUT_MS,
    waitFor: serviceNames(line, "wait-for"),
    waitTimeoutMs: durationOf(line, "wait-timeout") || undefined,
    watch: serviceNames(line, "watch"),
    onChange: line.text("on-change") ?? "",
    templates: templatesOf(line),
    reloadSignal: reloadSignalOf(line),
  };
}

function templatesOf(line: CommandLine): TemplatePaths[] {
  const templates = line.list("template").map((text) => {
    const [, source, destination] = /^([^:]+):([^:]+)$/.exec(text) ?? [];
    if (source && destination) return { source, destination };
    throw usageError(
      `--template: expected a template and a file, such as api.liquid:/etc/api.conf, got ${JSON.stringify(text)}`,
    );
  });
  const taken = new Set(templates.map(({ source }) => resolve(source)));
  for (const { destination } of templates) {
    if (taken.has(resolve(destination)))
      throw usageError(`--template: ${destination} is already a template, or is rendered from another`);
    taken.add(resolve(destination));
  }
  return templates;
}

function reloadSignalOf(line: CommandLine): NodeJS.Signals | undefined {
  const given = line.text("reload-signal") ?? (line.last("on-change") ? "none" : "HUP");
  const name = given.toUpperCase().replace(/^(SIG)?/, "SIG");
  if (name === "SIGNONE") return undefined;
  if (name in constants.signals) return name as NodeJS.Signals;
  throw usageError(`--reload-signal: expected none or a signal such as HUP, got ${JSON.stringify(given)}`);
}

function probesOf(line: CommandLine): Probe[] {
  const timing = {
    intervalMs: durationOf(line, "check-interval") ?? DEFAULT_CHECK_INTERVAL_MS,
    timeoutMs: durationOf(line, "check-timeout"),
  };
  if (timing.intervalMs < 1_000) throw usageError("--check-interval must be at least 1s");
  const url = line.text("check-http");
  const address = line.text("check-tcp");
  const script = line.text("check-cmd");
  if (url && !(/^https?:\/\//i.test(url) && URL.canParse(url)))
    throw usageError("--check-http: expected a URL such as http://localhost:8080/health");
  try {
    if (address) parseCheckAddress(address);
  } catch (error) {
    throw usageError(`--check-tcp: ${messageOf(error)}`);
  }
  const probes: Probe[] = [];
  if (url) probes.push({ kind: "http", url, ...timing });
  if (address) probes.push({ kind: "tcp", address, ...timing });
  if (script) probes.push({ kind: "script", args: shellArgs(script), ...timing });
  return probes;
}

/** The TTL check keeps the ID `service:<name>` that heartbeats are sent to, whatever other checks there are. */
function withChecks(service: ServiceDefinition, probes: Probe[]): ServiceDefinition {
  const id = `service:${service.name}`;
  const checks: CheckDefinition[] = [
    ...(service.checks ?? []).map((check) => ({ ...check, id })),
    ...probes.map((probe) => ({ id: `${id}:${probe.kind}`, probe })),
  ];
  return { ...service, checks };
}

/**
 * The official images of nginx and php-fpm stop on SIGQUIT, Apache's on SIGWINCH and HAProxy's on SIGUSR1.
 * Those of systemd stop on SIGRTMIN+3.
 */
function drainSignalsOf(line: CommandLine): NodeJS.Signals[] {
  const names = line.list("drain-signal").map((name) => name.toUpperCase());
  if (names.length === 0) {
    const always = ["SIGQUIT", "SIGUSR1", "SIGRTMIN+3"] as NodeJS.Signals[];
    // A terminal sends SIGWINCH whenever it is resized.
    return [0, 1, 2].some(isTerminal) ? always : [...always, "SIGWINCH"];
  }
  return names
    .filter((name) => !/^(NONE|(SIG)?(TERM|INT))$/.test(name))
    .map((name) => {
      const signal = FORWARDED_SIGNALS.find((known) => known === name || known === `SIG${name}`);
      if (signal) return signal;
      throw usageError(
        `--drain-signal: expected none or one of ${SERVER_SIGNALS.join(", ")}, SIGRTMIN+n, got ${JSON.stringify(name)}`,
      );
    });
}

function durationOf(line: CommandLine, flag: string): number | undefined {
  const ms = line.duration(flag);
  if (ms !== undefined && ms < 0) throw usageError(`--${flag} cannot be negative`);
  return ms;
}

function serviceNames(line: CommandLine, flag: string): string[] {
  // Such a name would be waited for, or watched, in vain.
  const mistaken = line.list(flag).find((name) => /[,\s]|:\d+$|\.service\./.test(name));
  if (mistaken)
    throw usageError(`--${flag}: expected one service's name, such as db, got ${JSON.stringify(mistaken)}`);
  return [...new Set(line.list(flag))];
}
