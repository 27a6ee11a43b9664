import { expect, test } from "vitest";
import { LoginGate } from "../../src/acl/login/gate.js";
import { Login, RETIREMENT_MS } from "../../src/acl/login/login.js";
import { Tokens } from "../../src/acl/tokens.js";
import { TsagentError } from "../../src/runtime/errors.js";
import { Topic } from "../../src/runtime/topic.js";
import { manualContext } from "../support/context.js";

const MINUTE_MS = 60_000;

/** A login against model servers, on virtual time. */
function stage({ lifeMs = MINUTE_MS, context = manualContext(), poolSize = 3 } = {}) {
  const tokens = new Tokens();
  const [jwtChanged, serversChanged] = [new Topic(), new Topic()];
  const servers = {
    logins: 0,
    live: new Set<string>(),
    refusal: undefined,
    reason: "no",
    lags: false,
    held: Promise.resolve(),
  };
  const method = {
    isInReach: true,
    jwt: { onChange: (changed) => jwtChanged.on(changed) },
    async logIn() {
      const secret = `token-${++servers.logins}`;
      await servers.held;
      if (servers.refusal) throw new TsagentError(servers.refusal, servers.reason);
      servers.live.add(secret);
      return { secret, lifeMs };
    },
    logOut: async (secret) => void servers.live.delete(secret),
  };
  const gate = new LoginGate({
    tokens,
    firstToken: (signal) => login.firstToken(signal),
    assertNotOutlasted: (secret) => login.assertNotOutlasted(secret),
    refused() {},
  });
  const login: Login = new Login(context, {
    method,
    tokens,
    rpc: { serversChanged },
    isReplicated: async () => !servers.lags,
    isInUse: (secret) => gate.isInUse(secret),
    poolSize: () => poolSize,
  });
  const pass = (ms: number) => context.clock.advanceAsync(ms);
  return { context, method, tokens, servers, gate, login, jwtChanged, serversChanged, pass };
}

test("each token is replaced well before it expires, and then logged out", async () => {
  const { login, servers, tokens, pass } = stage();
  login.start();
  for (let second = 0; second < 600; second++) {
    await pass(1_000);
    expect([login.hasLiveToken, servers.live.has(tokens.get("default"))]).toEqual([true, true]);
    expect(servers.live.size).toBeLessThan(3);
  }
  expect(servers.logins).toBeGreaterThanOrEqual(600 / 45);
  expect(servers.logins).toBeLessThanOrEqual(600 / 36 + 1);
  await login.close();
  expect(servers.live.size).toBe(0);
});

test("a token that never expires is never renewed", async () => {
  const { login, servers, pass } = stage({ lifeMs: Infinity });
  login.start();
  await pass(1000 * MINUTE_MS);
  expect([servers.logins, login.hasLiveToken]).toEqual([1, true]);
});

test("a replaced token is logged out only after its last call", async () => {
  const { login, servers, gate, pass } = stage({ lifeMs: 10 * MINUTE_MS });
  login.start();
  await pass(1);
  let answer;
  const call = gate.call({ call: () => new Promise((resolve) => (answer = resolve)) }, "KVS.Get", {
    Key: "a",
  });
  await pass(9 * MINUTE_MS);
  expect([...servers.live]).toEqual(["token-1", "token-2"]);
  answer();
  await call;
  await pass(RETIREMENT_MS);
  expect([...servers.live]).toEqual(["token-2"]);
});

test("a new token is used only once the followers have it, or have had their time", async () => {
  const { login, servers, tokens, pass } = stage();
  servers.lags = true;
  login.start();
  await pass(2_000);
  expect(tokens.get("default")).toBe("");
  await pass(1_100);
  expect(tokens.get("default")).toBe("token-1");
});

test("a call that was planned without a token waits for the first, and carries it", async () => {
  const { login, gate, pass } = stage();
  const sent = [];
  const call = gate.call({ call: async (_, args) => sent.push(args.Token) } as never, "KVS.Get", {
    Key: "a",
    Token: "",
  });
  await pass(1_000);
  expect(sent).toEqual([]);
  login.start();
  await call;
  expect(sent).toEqual([undefined]);
});

test("so does a write that was planned before the login, and is sent after it", async () => {
  const { login, gate, pass } = stage();
  login.start();
  await pass(1);
  const echo = { call: async (_, args) => args.Token ?? "the default" } as never;
  expect(await gate.call(echo, "Txn.Apply", { Ops: [], Token: "" })).toBe("the default");
});

test.each([
  { refusal: "NO_LEADER", isSent: false },
  { refusal: "RATE_LIMITED", isSent: false },
  { refusal: "TLS_FAILED", isSent: false },
  { refusal: "SERVER_ERROR", reason: "rpc error making call: EOF", isSent: false },
  { refusal: "SERVER_ERROR", reason: "token is expired (exp)", isSent: true },
  { refusal: "PERMISSION_DENIED", isSent: true },
])("after $refusal, an expired token is sent: $isSent", async ({ refusal, reason = "no", isSent }) => {
  const { login, servers, gate, pass } = stage();
  login.start();
  await pass(1);
  Object.assign(servers, { refusal, reason });
  await pass(MINUTE_MS);
  const outcome = await gate
    .call({ call: async () => "sent" } as never, "KVS.Get", { Key: "a" })
    .catch(({ code }) => code);
  expect(outcome).toBe(isSent ? "sent" : "NO_SERVERS");
});

test.each([
  { refusal: "PERMISSION_DENIED", most: 25 },
  { refusal: "RATE_LIMITED", most: 25 },
  { refusal: "NO_LEADER", most: 125 },
])("$refusal is tried at most $most times in ten minutes, and logged once", async ({ refusal, most }) => {
  const { context, login, servers, pass } = stage();
  servers.refusal = refusal;
  login.start();
  await pass(10 * MINUTE_MS);
  expect(servers.logins).toBeLessThanOrEqual(most);
  expect(context.log.lines).toHaveLength(1);
  await expect(login.firstToken()).rejects.toMatchObject({
    code: "NO_SERVERS",
    message: "cannot log in: no",
  });
});

test("a new JWT ends the wait, but no stream of news makes more than one try a second", async () => {
  const { login, servers, jwtChanged, serversChanged, pass } = stage();
  servers.refusal = "PERMISSION_DENIED";
  login.start();
  for (let step = 0; step < 600; step++) {
    jwtChanged.emit();
    serversChanged.emit();
    await pass(100);
  }
  expect(servers.logins).toBeLessThanOrEqual(61);
  servers.refusal = undefined;
  jwtChanged.emit();
  await pass(1_000);
  expect(login.hasLiveToken).toBe(true);
});

test("a renewal that fails is a problem only once the token has expired", async () => {
  const { login, servers, pass } = stage();
  login.start();
  await pass(1);
  servers.refusal = "NO_LEADER";
  await pass(59_000);
  expect([login.problem, login.setbacks.last.code]).toEqual([undefined, "LOGIN_FAILED"]);
  await pass(1_000);
  expect(login.problem.code).toBe("LOGIN_FAILED");
  servers.refusal = undefined;
  await pass(10_000);
  expect([login.problem, login.hasLiveToken]).toEqual([undefined, true]);
});

test("tokens that are deleted as fast as they are made are replaced ever more slowly", async () => {
  const { login, servers, pass } = stage();
  login.start();
  for (let second = 0; second < 600; second++) {
    await pass(1_000);
    login.noteDeath();
  }
  expect(servers.logins).toBeLessThanOrEqual(26);
});

type Stage = ReturnType<typeof stage>;

test.each<[string, (member: Stage) => Promise<unknown>]>([
  [
    "a new leader",
    async ({ servers, serversChanged, pass }) => {
      servers.refusal = "NO_LEADER";
      await pass(2 * MINUTE_MS);
      servers.refusal = undefined;
      for (let server = 0; server < 5; server++) serversChanged.emit();
    },
  ],
  [
    "the first server after an outage",
    async ({ method, serversChanged, pass }) => {
      method.isInReach = false;
      await pass(2 * MINUTE_MS);
      method.isInReach = true;
      serversChanged.emit();
    },
  ],
  ["the end of every token", async ({ login }) => login.noteDeath()],
])("at %s, the members of a large pool log in over ten seconds", async (_news, happen) => {
  let inFirstSecond = 0;
  for (let seed = 1; seed <= 50; seed++) {
    const member = stage({ context: manualContext(seed), poolSize: 5_000 });
    member.login.start();
    await member.pass(1);
    await happen(member);
    await member.pass(1_000);
    if (member.login.hasLiveToken) inFirstSecond++;
    await member.pass(9_100);
    expect(member.login.hasLiveToken).toBe(true);
  }
  expect(inFirstSecond).toBeLessThan(17);
});

test("a stop logs out the token of a login that was in flight", async () => {
  const { login, servers, pass } = stage();
  let answer;
  servers.held = new Promise((resolve) => (answer = resolve));
  login.start();
  await pass(1);
  const closing = login.close();
  answer();
  await closing;
  expect([servers.logins, servers.live.size]).toEqual([1, 0]);
});

test("a successor keeps the token and its schedule, and logs out what was left", async () => {
  const { context, login, servers, tokens, pass } = stage();
  servers.live = new Set(["old", "carried"]);
  const now = context.clock.now();
  login.start({
    current: { secret: "carried", renewAt: now + 10_000, expiresAt: now + 20_000 },
    retired: ["old"],
  });
  await pass(9_000);
  expect([tokens.get("default"), servers.logins, [...servers.live]]).toEqual(["carried", 0, ["carried"]]);
  await pass(1_100);
  expect(tokens.get("default")).toBe("token-1");
});
