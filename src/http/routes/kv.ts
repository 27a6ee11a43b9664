import { type KvWrite, MAX_KV_VALUE_BYTES, writeKv } from "../../catalog/kv.js";
import { read, scopeOf } from "../reads/forward.js";
import type { HttpOptions } from "../options.js";
import { HttpError, PLAIN_TEXT, type Reply } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import type { Api, Route } from "../route.js";
import { kvEntryJson } from "../messages/shapes.js";

/** These stop a browser from running a stored value as HTML or script. */
const RAW_HEADERS = {
  "Content-Type": PLAIN_TEXT,
  "X-Content-Type-Options": "nosniff",
  "Content-Security-Policy": "sandbox",
};

export const maxValueBytes = (options: HttpOptions): number => options.kvMaxValueSize ?? MAX_KV_VALUE_BYTES;

async function listKeys(api: Api, request: ApiRequest): Promise<Reply> {
  // The misspelling is Consul's, on the wire and in old clients.
  const args = {
    Prefix: request.argument,
    Seperator: request.text("separator") ?? request.text("seperator"),
  };
  const { result, headers } = await read(api, request, "KVS.ListKeys", args);
  return result.Keys?.length || args.Prefix === ""
    ? { headers, json: result.Keys ?? [] }
    : { status: 404, headers };
}

async function get(api: Api, request: ApiRequest): Promise<Reply> {
  if (request.has("keys")) return listKeys(api, request);
  const recurse = request.has("recurse");
  if (request.argument === "" && !recurse) throw new HttpError(400, "Missing key name");
  const { result, headers } = await read(api, request, recurse ? "KVS.List" : "KVS.Get", {
    Key: request.argument,
  });
  const entries = result.Entries ?? [];
  if (entries.length === 0) return { status: 404, headers };
  if (recurse || !request.has("raw")) return { headers, json: entries.map(kvEntryJson) };
  return { headers: { ...headers, ...RAW_HEADERS }, text: entries[0]!.Value ?? "" };
}

/** `byParameter` holds the parameters that choose another operation than `plain`. At most one may be given. */
function write(plain: KvWrite["Op"], byParameter: Record<string, KvWrite["Op"]>): Route["handle"] {
  return async ({ agent, options }, request) => {
    const given = Object.keys(byParameter).filter((name) => request.has(name));
    if (given.length > 1) throw new HttpError(400, `Conflicting flags: ${given.join(", ")}`);
    const DirEnt = {
      Key: request.argument,
      Value: request.bytes,
      Flags: request.uint64("flags"),
      ModifyIndex: request.uint64("cas"),
      Session: request.text("acquire") ?? request.text("release"),
    };
    const Op = given[0] ? byParameter[given[0]]! : plain;
    const limit = { maxValueBytes: maxValueBytes(options) };
    return { json: await writeKv(agent.servers, { ...scopeOf(request), Op, DirEnt }, limit) };
  };
}

const kv = {
  path: "/v1/kv/*",
  access: "servers",
  // A read of the same path is redirected to the tidy key, and would not find what was written.
  untidy: 'The key has an empty, "." or ".." segment: remove it, or write the slashes as %2F to keep it',
} as const;

export const kvRoutes: Route[] = [
  { ...kv, method: "GET", handle: get },
  {
    ...kv,
    method: "PUT",
    maxBodyBytes: maxValueBytes,
    handle: write("set", { cas: "cas", acquire: "lock", release: "unlock" }),
  },
  { ...kv, method: "DELETE", handle: write("delete", { cas: "delete-cas", recurse: "delete-tree" }) },
];
