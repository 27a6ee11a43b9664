import { errnoOf, TsagentError } from "./errors.js";

/** Go's matcher takes linear time and ours backtracks, so a careless pattern could otherwise stall gossip. */
const MATCH_TIMEOUT_MS = 200;

/** Compiles a pattern written for Go. Throws MALFORMED. Run it inside `withMatchTimeout`. */
export function compilePattern(source: string): RegExp {
  const [, flags = "", rest = ""] = /^(?:\(\?([ims]+)\))?(.*)$/s.exec(source)!;
  const translated = rest.replace(/\\.|\(\?P<|\[:[a-z]+:\]/gs, (token) => GO_SYNTAX.get(token) ?? token);
  try {
    return new RegExp(translated, flags + (/\\[pP]\{/.test(translated) ? "u" : ""));
  } catch {
    throw new TsagentError("MALFORMED", `Failed to compile regular expression ${JSON.stringify(source)}`);
  }
}

const GO_SYNTAX = new Map([
  ["\\A", "^"],
  ["\\z", "$"],
  ["(?P<", "(?<"],
  ["[:alnum:]", "0-9A-Za-z"],
  ["[:alpha:]", "A-Za-z"],
  ["[:digit:]", "0-9"],
  ["[:lower:]", "a-z"],
  ["[:upper:]", "A-Z"],
  ["[:space:]", "\\s"],
  ["[:word:]", "\\w"],
  ["[:xdigit:]", "0-9A-Fa-f"],
]);

/** Runs `work`, which must change nothing, and throws TIMEOUT if its matching does not end in time. */
export function withMatchTimeout<T>(work: () => T): T {
  const vm = process.getBuiltinModule("node:vm");
  const before = process.cpuUsage();
  // The timeout counts wall time, also while a container is throttled. So try again until enough CPU time is spent.
  while (process.cpuUsage(before).user < (MATCH_TIMEOUT_MS / 2) * 1000) {
    try {
      // A script's timeout is the only way to interrupt a match.
      return vm.runInNewContext("work()", { work }, { timeout: MATCH_TIMEOUT_MS }) as T;
    } catch (error) {
      if (errnoOf(error) !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
    }
  }
  throw new TsagentError("TIMEOUT", `a regular expression took more than ${MATCH_TIMEOUT_MS} ms to match`);
}
