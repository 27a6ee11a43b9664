import type { CheckStatus } from "../../catalog/definitions.js";
import { hasTags } from "../../discovery/services/selection.js";
import { type Query, serviceQuery } from "../../discovery/watches.js";
import type { ReplyOf } from "../../rpc/methods.js";
import type { QueryMeta, ServiceHealth } from "../../rpc/types.js";
import type { Instance, KvEntry } from "../types/data.js";
import { entryOf, instanceOf } from "./views.js";

export interface Scope {
  datacenter?: string;
  token?: string;
}

export type ServiceQuestion = Scope & {
  kind: "service";
  name: string;
  peer?: string;
  tags?: string[];
  worstStatus?: CheckStatus;
};
export type KeyQuestion = Scope & { kind: "key" | "prefix"; name: string };
/** What can be watched. */
export type Question = ServiceQuestion | KeyQuestion;

export interface Answers {
  service: { instances: Instance[] };
  key: { entry: KvEntry | undefined };
  prefix: { entries: KvEntry[] };
}

const SEVERITY = { passing: 0, warning: 1, critical: 2 };

export function queryFor(question: Question): Query {
  if (question.kind !== "service") return keyQuery(question);
  return serviceQuery(question.name, question);
}

export function keyQuery({ kind, name, datacenter, token }: KeyQuestion): Query<"KVS.Get" | "KVS.List"> {
  return {
    method: kind === "key" ? "KVS.Get" : "KVS.List",
    args: { Datacenter: datacenter, Token: token, Key: name },
  };
}

export function keyAnswerFrom({ kind }: KeyQuestion, reply: QueryMeta): Answers["key" | "prefix"] {
  const entries = ((reply as ReplyOf<"KVS.List">).Entries ?? []).map(entryOf);
  return kind === "key" ? { entry: entries[0] } : { entries };
}

/** The instance as the application sees it, if it has the tags and the health that were asked for. */
export function chosenInstance(
  { tags = [], worstStatus = "passing" }: ServiceQuestion,
  health: ServiceHealth,
): Instance | undefined {
  const instance = hasTags(health, tags) ? instanceOf(health) : undefined;
  return instance && SEVERITY[instance.status] <= SEVERITY[worstStatus] ? instance : undefined;
}
