import { shellArgs } from "../runtime/command.js";
import { serviceMesh } from "../input/definitions.js";
import {
  type At,
  boolean,
  duration,
  list,
  map,
  object,
  oneOf,
  type Reader,
  refuse,
  text,
} from "../input/shape.js";

export interface HttpHandler {
  url: string;
  method: string;
  header: Record<string, string[]>;
  timeoutMs: number;
  tlsSkipVerify: boolean;
}

export type Watch = Omit<WatchFields, "handler" | "handler_type" | "args" | "http_handler_config"> & {
  type: keyof typeof PARAMETERS;
  handler: { args: string[] } | HttpHandler;
};

/** The parameters that each type of watch takes. One that is required ends in "!", and comes first. */
const PARAMETERS = {
  key: ["key!", "stale"],
  keyprefix: ["prefix!", "stale"],
  services: ["filter", "stale"],
  nodes: ["filter", "stale"],
  service: ["service!", "tag", "passingonly", "filter", "stale"],
  checks: ["service", "state", "filter", "stale"],
  event: ["name"],
};
const COMMON = ["type", "datacenter", "token"];
const HTTP_TIMEOUT_MS = 10_000;

const texts = list(text);
const textOrList: Reader<string[]> = (value, at) => (typeof value === "string" ? [value] : texts(value, at));
const knownType = oneOf(...(Object.keys(PARAMETERS) as (keyof typeof PARAMETERS)[]));

const watchFields = object({
  type: (value, at) => {
    if (/^connect_|^agent_service$/.test(text(value, at))) serviceMesh(true, at);
    return knownType(value, at);
  },
  datacenter: text,
  token: text,
  key: text,
  prefix: text,
  service: text,
  tag: textOrList,
  passingonly: boolean,
  state: oneOf("any", "passing", "warning", "critical"),
  name: text,
  filter: text,
  stale: boolean,
  handler_type: oneOf("script", "http"),
  handler: text,
  args: textOrList,
  http_handler_config: object({
    path: text,
    method: text,
    header: map(texts),
    timeout: duration,
    tls_skip_verify: boolean,
  }),
});
type WatchFields = ReturnType<typeof watchFields>;

function httpHandler(config: WatchFields["http_handler_config"] = {}, at: At): HttpHandler {
  const { path = "", header = {} } = config;
  if (!/^https?:\/\//i.test(path) || !URL.canParse(path))
    refuse(at, "an HTTP handler needs an http:// or https:// URL in http_handler_config.path");
  return {
    url: path,
    method: config.method || "POST",
    header,
    timeoutMs: config.timeout || HTTP_TIMEOUT_MS,
    tlsSkipVerify: config.tls_skip_verify ?? false,
  };
}

export const watch: Reader<Watch> = (value, at) => {
  const { handler, handler_type, args, http_handler_config, ...query } = watchFields(value, at);
  const type = query.type ?? refuse(at, `a watch needs a type: ${Object.keys(PARAMETERS).join(", ")}`);
  const taken = PARAMETERS[type].map((name) => name.replace("!", ""));
  const stray = Object.keys(query).find((name) => !COMMON.includes(name) && !taken.includes(name));
  if (stray) refuse(at, `a ${type} watch takes no "${stray}"`);
  if (PARAMETERS[type][0]!.endsWith("!") && !query[taken[0] as keyof typeof query])
    refuse(at, `a ${type} watch needs "${taken[0]}"`);
  if (query.service && query.state) refuse(at, 'a checks watch takes "service" or "state", not both');

  const isHttp = handler_type === "http";
  if (http_handler_config && !isHttp) refuse(at, 'http_handler_config needs handler_type = "http"');
  if ([handler, args?.length, isHttp].filter(Boolean).length !== 1)
    refuse(at, 'a watch needs exactly one of "args", "handler" and handler_type = "http"');
  if (isHttp) return { ...query, type, handler: httpHandler(http_handler_config, at) };
  return { ...query, type, handler: { args: handler ? shellArgs(handler) : args! } };
};
