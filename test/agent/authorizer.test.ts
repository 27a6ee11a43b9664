import { expect, test } from "vitest";
import { Authorizer, MAX_CACHED_TOKENS } from "../../src/agent/authorizer.js";
import { Tokens } from "../../src/acl/tokens.js";
import { TsagentError } from "../../src/runtime/errors.js";
import { manualContext } from "../support/context.js";

const write = (Segment) => [{ Resource: "service", Segment, Access: "write" }];
const down = () => Promise.reject(new TsagentError("NO_SERVERS", "No known Consul servers"));

function setUp(acl = {}) {
  const context = manualContext();
  const server = {
    call: async (_method, { Requests }) => Requests.map(({ Segment }) => ({ Allow: Segment === "web" })),
  };
  const tokens = new Tokens({ recovery: "rescue" });
  const authorizer = new Authorizer(context, server, tokens, { node: "n1", acl: { enabled: true, ...acl } });
  return { ...context, server, authorizer, lookups: () => context.counters.get("acl_lookups") };
}

test("answers are cached for 30 s, for each token apart", async () => {
  const { authorizer, clock, lookups } = setUp();
  for (const token of ["a", "a", "b"]) expect(await authorizer.allows(token, write("web"))).toEqual([true]);
  expect(lookups()).toBe(2);
  clock.advance(30_000);
  await authorizer.allows("a", write("web"));
  expect(lookups()).toBe(3);
});

test.each([
  { downPolicy: undefined, known: true, unknown: false },
  { downPolicy: "deny", known: false, unknown: false },
  { downPolicy: "allow", known: true, unknown: true },
])(
  "in an outage, down policy $downPolicy gives $known and $unknown",
  async ({ downPolicy, known, unknown }) => {
    const { authorizer, clock, server } = setUp({ downPolicy });
    await authorizer.allows("a", write("web"));
    server.call = down;
    clock.advance(3_600_000);
    expect(await authorizer.allows("a", write("web"))).toEqual([known]);
    expect(await authorizer.allows("b", write("web"))).toEqual([unknown]);
  },
);

test("a known caller does not wait out a server that holds the call", async () => {
  const { authorizer, clock, server } = setUp();
  await authorizer.allows("a", write("web"));
  server.call = () => new Promise(() => {});
  clock.advance(30_000);
  const answer = authorizer.allows("a", write("web"));
  await clock.advanceAsync(1_000);
  expect(await answer).toEqual([true]);
});

test("a deleted token stays refused in a later outage", async () => {
  const { authorizer, clock, server } = setUp();
  await authorizer.allows("a", write("web"));
  clock.advance(30_000);
  server.call = () => Promise.reject(new TsagentError("TOKEN_NOT_FOUND", "ACL not found"));
  await expect(authorizer.allows("a", write("web"))).rejects.toThrow("ACL not found");
  server.call = down;
  expect(await authorizer.allows("a", write("web"))).toEqual([false]);
});

test("the recovery token manages this agent, and nothing else, with no server", async () => {
  const { authorizer, server } = setUp();
  server.call = down;
  const agent = (Segment) => ({ Resource: "agent", Segment, Access: "write" });
  expect(await authorizer.allows("rescue", [agent("n1"), agent("n2"), ...write("web")])).toEqual([
    true,
    false,
    false,
  ]);
});

test("the cache forgets its oldest token at its cap", async () => {
  const { authorizer, server } = setUp();
  for (let token = 0; token <= MAX_CACHED_TOKENS; token++) await authorizer.allows(`t${token}`, write("web"));
  server.call = down;
  expect(await authorizer.allows("t0", write("web"))).toEqual([false]);
  expect(await authorizer.allows("t1", write("web"))).toEqual([true]);
});

test("a token that the servers reject with an error of its own is no outage", async () => {
  const reserved = () => Promise.reject(new TsagentError("SERVER_ERROR", "Cannot resolve root ACL"));
  const lenient = setUp({ downPolicy: "allow" });
  lenient.server.call = reserved;
  await expect(lenient.authorizer.allows("manage", write("web"))).rejects.toThrow("root ACL");

  const { authorizer, clock, server } = setUp();
  await authorizer.allows("deleted", write("web"));
  clock.advance(30_000);
  server.call = reserved;
  await authorizer.allows("manage", write("web")).catch(() => {});
  server.call = () => Promise.reject(new TsagentError("TOKEN_NOT_FOUND", "ACL not found"));
  await expect(authorizer.allows("deleted", write("web"))).rejects.toThrow("ACL not found");
});
