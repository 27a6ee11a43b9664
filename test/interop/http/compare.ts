import { gunzipSync } from "node:zlib";
import { parseJson } from "../../../src/http/messages/json.js";
import type { Api } from "../../support/index.js";
import type { INTENDED } from "./intended.js";

/** A client. `$name` in a request stands for `values.name`, and the other way round in an answer. */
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
  /** Keeps the answer's ID under this name for later requests, and a token's secret under it plus "Secret". */
  save?: string;
  /** The answer's order is random. */
  unordered?: boolean;
  /** Fields that each run makes up, beyond the usual ones. */
  invented?: string[];
  differs?: keyof typeof INTENDED;
  /** Servers before this release give other data, so in front of them only the status is compared. */
  dataSince?: string;
  /** Servers before this release lack the feature, or judge the request otherwise. The status is then `before`. */
  statusSince?: [release: string, before: number];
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

const COMPARED_HEADERS = /^(x-consul-|x-cache$|age$|allow$|location$|content-type$|content-encoding$)/;
const UUID = /[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/g;
const COUNTERS = ["CreateIndex", "ModifyIndex", "Index", "LTime", "LastIndex", "LastTerm"];
/** Each run makes up its own. */
const INVENTED = ["ContentHash", "Hash", "CreateTime", "StableSince"];
/** The tags that describe the program and its settings. */
const OWN_TAGS = /^(build|tsagent|ts_\w+|rc_tm|acls)$/;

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
  if (save) {
    if (reply.status !== 200) throw new Error(`${request} made nothing for later cases: ${reply.text}`);
    values[save] = reply.json.AccessorID ?? reply.json.ID;
    if (reply.json.SecretID) values[`${save}Secret`] = reply.json.SecretID;
  }
  return reply;
}

/** Names, addresses, IDs, indexes and times are masked, so that answers from two clusters can be equal. */
export async function answerOf(side: Side, testCase: Case): Promise<Answer> {
  const reply = await ask(side, testCase);
  // The longest first, because one address may begin with another.
  const values = Object.entries(side.values).sort(([, a], [, b]) => b.length - a.length);
  const mask = (text: string) =>
    values
      .reduce((masked, [name, value]) => masked.replaceAll(value, `$${name}`), text)
      .replace(UUID, "$$uuid");
  const { status } = reply;
  const headers = Object.fromEntries(
    Object.entries(reply.headers)
      .filter(([name]) => COMPARED_HEADERS.test(name))
      .map(([name, value]) => [name, mask(String(value))]),
  );
  // Go guesses the charset of some texts.
  if (headers["content-type"]?.startsWith("text/")) headers["content-type"] = "text";
  // Go refuses and redirects some paths before it adds these, and leaves index headers on some errors.
  if (status === 301 || (status >= 400 && headers["content-type"] === "text")) {
    for (const name in headers)
      if (name.startsWith("x-consul-") && name !== "x-consul-reason") delete headers[name];
  }
  for (const name of ["x-consul-contenthash", "age", "x-consul-index"]) {
    if (name in headers) headers[name] = headers[name].replace(/^[\da-f]+$/, "a number");
  }
  if (status === 301) return { status, headers, body: null };
  if (headers["content-type"] === "application/x-gzip")
    return { status, headers, body: reply.bytes.toString("hex", 0, 2) };
  const bytes = headers["content-encoding"] ? gunzipSync(reply.bytes) : reply.bytes;
  const isJson = headers["content-type"] === "application/json" && bytes.length > 0;
  const body = isJson ? normalised(parseJson(mask(String(bytes))), testCase) : mask(bytes.toString("latin1"));
  return { status, headers, body };
}

function normalised(value: unknown, testCase: Case): unknown {
  if (typeof value === "bigint") return `${value}n`;
  if (Array.isArray(value)) {
    const items = value.map((item) => normalised(item, testCase));
    return testCase.unordered
      ? items.sort((a, b) => (JSON.stringify(a) < JSON.stringify(b) ? -1 : 1))
      : items;
  }
  if (typeof value !== "object" || value === null) return value;
  const fields = Object.entries(value)
    .filter(([key]) => !("role" in value && OWN_TAGS.test(key)))
    .sort(([a], [b]) => (a < b ? -1 : 1));
  return Object.fromEntries(
    fields.map(([key, field]) => {
      if (COUNTERS.includes(key)) return [key, field > 0];
      const isInvented = INVENTED.includes(key) || testCase.invented?.includes(key);
      return [key, isInvented ? typeof field : normalised(field, testCase)];
    }),
  );
}
