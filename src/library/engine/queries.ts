import type { CheckStatus } from "../../catalog/definitions.js";
import type { Query } from "../../discovery/watches.js";
import type { ReplyOf } from "../../rpc/methods.js";
import type { QueryMeta } from "../../rpc/types.js";
import type { Instance, KvEntry } from "../types/data.js";
import { entryOf, instanceOf } from "./views.js";

export interface Scope {
  datacenter?: string;
  token?: string;
}

/** What can be read once, or watched. */
export type Question = Scope &
  (
    | { kind: "service"; name: string; tags?: string[]; worstStatus?: CheckStatus }
    | { kind: "key" | "prefix"; name: string }
  );

export interface Answers {
  service: { instances: Instance[] };
  key: { entry: KvEntry | undefined };
  prefix: { entries: KvEntry[] };
}

const SEVERITY = { passing: 0, warning: 1, critical: 2 };

/** Tags and health are filtered here and not by the servers, so that all watches of one service share a query. */
export function queryFor({ kind, name, datacenter, token }: Question): Query {
  const scope = { Datacenter: datacenter, Token: token };
  if (kind === "service") return { method: "Health.ServiceNodes", args: { ...scope, ServiceName: name } };
  return { method: kind === "key" ? "KVS.Get" : "KVS.List", args: { ...scope, Key: name } };
}

export function answerFrom(question: Question, reply: QueryMeta): Answers[Question["kind"]] {
  if (question.kind !== "service") {
    const entries = ((reply as ReplyOf<"KVS.List">).Entries ?? []).map(entryOf);
    return question.kind === "key" ? { entry: entries[0] } : { entries };
  }
  const { tags = [], worstStatus = "passing" } = question;
  // Consul ignores the case of tags.
  const hasTag = (instance: Instance, wanted: string): boolean =>
    instance.tags.some((tag) => tag.toLowerCase() === wanted.toLowerCase());
  const instances = ((reply as ReplyOf<"Health.ServiceNodes">).Nodes ?? [])
    .map(instanceOf)
    .filter(({ status }) => SEVERITY[status] <= SEVERITY[worstStatus])
    .filter((instance) => tags.every((tag) => hasTag(instance, tag)));
  return { instances };
}
