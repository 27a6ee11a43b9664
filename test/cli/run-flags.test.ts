import { expect, test } from "vitest";
import { parseRunFlags } from "../../src/cli/run/flags.js";

test("the command starts at the first operand, and the default stop leaves room within Docker's 10 s", () => {
  expect(parseRunFlags(["-service", "web:80", "nginx", "-g", "--drain"])).toMatchObject({
    command: ["nginx", "-g", "--drain"],
    drainMs: 1_000,
    stopTimeoutMs: 5_000,
  });
});

test.each([
  ["--check-tcp :80", "--check-tcp needs --service"],
  ["--service a --check-interval 5s", "--check-interval needs --check-http or --check-tcp or --check-cmd"],
  ["--service a --check-tcp :80 --check-interval 10ms", "--check-interval must be at least 1s"],
  ["--service a --check-tcp localhost", "--check-tcp: address localhost: missing port"],
  ["--service a --check-http localhost:80/health", "--check-http: expected a URL"],
  ["--service a --check-cmd=", "--check-cmd is empty"],
  ["--watch db", "--watch needs --on-change"],
  ["--on-change true", "--on-change needs --watch or --template"],
  ["--reload-signal HUP", "--reload-signal needs --template"],
  ["--template a:b --reload-signal HOP", 'expected none or a signal such as HUP, got "HOP"'],
  ["--template a.liquid", "--template: expected a template and a file"],
  ["--template a:./a", "./a is already a template"],
  ["--template a:c --template b:c", "is rendered from another"],
  ["--service-tag v2", "--service-tag needs a --service"],
  ["--service web --service-meta version", "--service-meta: expected a key and a value"],
  ["--wait-timeout 1s", "--wait-timeout needs --wait-for"],
  ["--wait-for db:5432", "--wait-for: expected one service's name"],
  ["--wait-for db,cache", "--wait-for: expected one service's name"],
  ["--drain 5", '--drain: invalid duration "5"'],
  ["--stop-timeout=-1s", "--stop-timeout cannot be negative"],
])("%s is refused", (flags, message) => {
  expect(() => parseRunFlags([...flags.split(" "), "--", "true"])).toThrow(message);
});

test("a command is required", () => {
  expect(() => parseRunFlags(["--join", "consul.internal"])).toThrow("give the command to run");
});
