import { expect, test } from "vitest";
import { Setbacks } from "../../src/acl/setbacks.js";
import { Tokens } from "../../src/acl/tokens.js";
import { standAsideWithoutToken } from "../../src/agent/enrolment/stand-aside.js";
import { Backlog } from "../../src/catalog/backlog.js";
import { createContext } from "../../src/runtime/context.js";
import { type ErrorCode, TsagentError } from "../../src/runtime/errors.js";
import { Topic } from "../../src/runtime/topic.js";

/** A member whose token is dead and whose login is refused. */
function lockedOut({ isAttempting = false } = {}) {
  const context = createContext({});
  const backlog = new Backlog(context.clock);
  const tokens = new Tokens();
  tokens.grant("default", "dead");
  const setbacks = new Setbacks(context, () => 1);
  const login = {
    changed: new Topic(),
    setbacks,
    hasLiveToken: false,
    state: { current: { secret: "dead" } },
  };
  const known = ["server"];
  const servers = { list: () => known, listChanged: new Topic() };
  const membership = {
    isAside: false,
    state: { phase: "member" },
    attemptEnded: new Topic(),
    standAside: () => (membership.isAside = !isAttempting),
    start: () => (membership.isAside = false),
  };
  standAsideWithoutToken({ local: { backlog, checks: new Map() }, tokens, membership, servers }, login);

  const failLogin = (code: ErrorCode) => {
    setbacks.note("cannot log in", new TsagentError(code, code));
    login.changed.emit();
  };
  failLogin("PERMISSION_DENIED");
  return {
    membership,
    backlog,
    tokens,
    failLogin,
    removeService() {
      const item = { kind: "service", id: "web" } as const;
      backlog.add(item, { removal: {}, isBadNews: true });
      backlog.refuse(backlog.get(item), new TsagentError("TOKEN_NOT_FOUND", "ACL not found"), Infinity);
    },
    endAttempt() {
      isAttempting = false;
      membership.attemptEnded.emit();
    },
    loseServers() {
      known.length = 0;
      servers.listChanged.emit();
    },
  };
}

type Subject = ReturnType<typeof lockedOut>;

test.each<[string, boolean, (subject: Subject) => void]>([
  ["another refusal", true, ({ failLogin }) => failLogin("PERMISSION_DENIED")],
  ["a rate limit", true, ({ failLogin }) => failLogin("RATE_LIMITED")],
  ["an outage", false, ({ failLogin }) => failLogin("NO_LEADER")],
  ["the loss of the last server", false, ({ loseServers }) => loseServers()],
  ["a new token", false, ({ tokens }) => tokens.grant("agent", "new")],
  [
    "a new token while draining",
    true,
    ({ tokens, backlog }) => {
      backlog.close(new TsagentError("CLOSED", "leaving"));
      tokens.grant("default", "new");
    },
  ],
])("after %s, standing aside is %s", (_, isAside, happen) => {
  const subject = lockedOut();
  expect(subject.membership.isAside).toBe(false);
  subject.removeService();
  expect(subject.membership.isAside).toBe(true);
  happen(subject);
  expect(subject.membership.isAside).toBe(isAside);
});

test("standing aside follows as soon as a join attempt has ended", () => {
  const { membership, removeService, endAttempt } = lockedOut({ isAttempting: true });
  removeService();
  expect(membership.isAside).toBe(false);
  endAttempt();
  expect(membership.isAside).toBe(true);
});
