import { expect } from "vitest";
import { parseJson } from "../../../src/http/messages/json.js";
import { type Api, eventually } from "../../support/index.js";
import { INTENDED } from "./intended.js";

/** One of the two clients. `$name` in a request stands for `values.name`, and the other way round in an answer. */
export interface Side {
  http: Api;
  values: Record<string, string>;
}

export interface Case {
  /** Such as "GET /v1/kv/$me". */
  request: string;
  body?: unknown;
  headers?: Record<string, string>;
  token?: string;
  /** Keeps the answer's ID for later requests. */
  save?: string;
  /** The answer's order is random. */
  unordered?: boolean;
  differs?: keyof typeof INTENDED;
}

export interface Answer {
  status: number;
  headers: Record<string, string>;
  body: unknown;
}

export async function sideOf(agent: { http: Api; name: string; ip: string }, token?: string): Promise<Side> {
  const { Config } = await agent.http.get("/v1/agent/self", { token });
  return { http: agent.http, values: { me: agent.name, ip: agent.ip, nodeId: Config.NodeID } };
}

const COMPARED_HEADERS =
  /^(x-consul-(?!default-acl|query-backend)|x-cache$|age$|allow$|location$|content-type$)/;
const INDEXES = ["CreateIndex", "ModifyIndex", "LTime"];
/** Each agent makes up its own. */
const INVENTED = ["ContentHash", "Hash", "CreateTime", "AccessorID"];
/** The tags that describe the program and its settings. */
const OWN_TAGS = ["build", "tsagent", "rc_tm", "acls"];

export const fill = ({ values }: Side, text: string) =>
  text.replace(/\$(\w+)/g, (whole, name) => values[name] ?? whole);

export async function ask(side: Side, { request, body, headers, token, save }: Case) {
  const { http, values } = side;
  const [method, path] = fill(side, request).split(/ (.*)/s);
  const payload =
    body === undefined || Buffer.isBuffer(body)
      ? body
      : fill(side, typeof body === "string" ? body : JSON.stringify(body));
  const reply = await http.request(method, path.replaceAll(" ", "%20"), {
    body: payload,
    headers,
    token: token && fill(side, token),
  });
  if (save) values[save] = reply.json.ID ?? reply.json.SecretID;
  return reply;
}

/** With `own`, the request is about things that each side has for itself, whose names and indexes must differ. */
async function answerOf(side: Side, testCase: Case, own: boolean): Promise<Answer> {
  const reply = await ask(side, testCase);
  const mask = (text: string) =>
    own
      ? Object.entries(side.values).reduce(
          (masked, [name, value]) => masked.replaceAll(value, `$${name}`),
          text,
        )
      : text;
  const headers = Object.fromEntries(
    Object.entries(reply.headers)
      .filter(([name]) => COMPARED_HEADERS.test(name))
      .map(([name, value]) => [name, mask(String(value))]),
  );
  // Go guesses the charset of some texts, and leaves index headers on some errors.
  if (headers["content-type"]?.startsWith("text/")) headers["content-type"] = "text";
  // Go refuses and redirects paths before it adds this one.
  if (reply.status !== 200) delete headers["x-consul-translate-addresses"];
  if (reply.status === 301) return { status: 301, headers, body: undefined };
  if (reply.status >= 400 && headers["content-type"] === "text") {
    for (const name of ["index", "knownleader", "lastcontact"]) delete headers[`x-consul-${name}`];
  }
  for (const name of ["x-consul-contenthash", "age", ...(own ? ["x-consul-index"] : [])]) {
    if (name in headers) headers[name] = headers[name].replace(/^[\da-f]+$/, "a number");
  }
  if (headers["content-type"] !== "application/json") {
    return { status: reply.status, headers, body: mask(reply.bytes.toString("latin1")) };
  }
  return {
    status: reply.status,
    headers,
    body: normalised(parseJson(mask(reply.text)), own, testCase.unordered),
  };
}

function normalised(value: unknown, own: boolean, unordered = false): unknown {
  if (Array.isArray(value)) {
    const items = value.map((item) => normalised(item, own, unordered));
    const nameOf = (item) => String(item.CheckID ?? item.Name ?? item.Service?.ID ?? item.ID ?? item);
    return unordered ? items.sort((a, b) => nameOf(a).localeCompare(nameOf(b))) : items;
  }
  if (typeof value !== "object" || value === null) return value;
  const fields = Object.entries(value).filter(([key]) => !("role" in value && OWN_TAGS.includes(key)));
  return Object.fromEntries(
    fields.map(([key, field]) => {
      if (own && INDEXES.includes(key)) return [key, field > 0];
      return [key, own && INVENTED.includes(key) ? typeof field : normalised(field, own, unordered)];
    }),
  );
}

/** Sends one request to both clients, and expects the same answer. A read may take a moment to agree. */
export async function expectSame(ours: Side, go: Side, testCase: Case) {
  const { request, differs } = testCase;
  const own =
    /\$|\/agent\/(?!members)|\/event\//.test(request + JSON.stringify([testCase.body, testCase.token])) ||
    !!testCase.save;
  const compare = async () => {
    const theirs = await answerOf(go, testCase, own);
    const mine = await answerOf(ours, testCase, own);
    if (differs) INTENDED[differs](mine, theirs);
    expect(mine).toEqual(theirs);
  };
  await (request.startsWith("GET") ? eventually(compare, { timeoutMs: 20_000 }) : compare());
}
