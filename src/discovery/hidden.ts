// An answer that ACLs have emptied looks like one that is empty. This tells them apart, and names the missing rule.
import type { Caller } from "../rpc/caller.js";
import type { QueryMeta } from "../rpc/types.js";
import { TsagentError } from "../runtime/errors.js";
import type { Query } from "./shared-query.js";

/** An ACL rule's kind and name, such as `key_prefix "app/"`. */
type Rule = readonly [kind: string, name: string];
type Args = Partial<Record<"ServiceName" | "Node" | "Key", string>>;

const ANY_NODE: Rule = ["node_prefix", ""];
const ANY_SERVICE: Rule = ["service_prefix", ""];
const forService = ({ ServiceName = "" }: Args): Rule[] => [["service", ServiceName], ANY_NODE];
const forNode = ({ Node = "" }: Args): Rule[] => [["node", Node]];

/** The rules that each read needs. The servers refuse the reads that are not here outright, with a reason. */
const RULES: Record<string, (args: Args) => Rule[]> = {
  "Health.ServiceNodes": forService,
  "Health.ServiceChecks": forService,
  "Catalog.ServiceNodes": forService,
  "Health.NodeChecks": forNode,
  "Catalog.NodeServices": forNode,
  "Catalog.NodeServiceList": forNode,
  "Health.ChecksInState": () => [ANY_NODE, ANY_SERVICE],
  "Catalog.ListNodes": () => [ANY_NODE],
  "Catalog.ListServices": () => [ANY_SERVICE, ANY_NODE],
  "KVS.List": ({ Key = "" }) => [["key_prefix", Key]],
};

/** A reply holds its data in lists, maps and structs, beside plain fields about the query. */
export function isEmptyReply(reply: QueryMeta): boolean {
  const isEmpty = (value: unknown): boolean => !value || Object.values(value).every((inner) => !inner);
  return Object.values(reply).every((value) => typeof value !== "object" || isEmpty(value));
}

export interface EmptyAnswer {
  query: Query;
  token: string;
  /** Undefined from servers before 1.11, which do not say. */
  wasFiltered: boolean | undefined;
  /** A key that this query has shown before. */
  formerKey?: string;
}

/** Undefined if the answer is simply empty. Never rejects. */
export async function explainEmptiness(
  caller: Caller,
  empty: EmptyAnswer,
): Promise<TsagentError | undefined> {
  const { query, token, wasFiltered } = empty;
  const rules = RULES[query.method]?.(query.args as Args) ?? [];
  const [subject] = rules;
  if (!subject) return undefined;
  // No server tells the anonymous token.
  const isKnownWhole = wasFiltered === false && token !== "";
  const mayBeHidden = subject[0] === "service" || (subject[0] === "key_prefix" && !isKnownWhole);
  if (!wasFiltered && !mayBeHidden) return undefined;
  const denied = await deniedAmong(caller, empty, rules);
  const isHidden = async (): Promise<boolean> => {
    if (subject[0] === "key_prefix") return denied.length > 0 && !(await couldSeeFormerKey(caller, empty));
    // Without the rule for a service's own name, nothing of it can ever be seen.
    if (denied.includes(subject)) return true;
    return denied.length > 0 && !isKnownWhole && (await hasInstances(caller, empty));
  };
  if (!wasFiltered && !(await isHidden())) return undefined;
  const needed = (denied.length > 0 ? denied : rules).map((rule) => `${describe(rule)} { policy = "read" }`);
  const whose = token ? "the token" : "the anonymous token";
  return new TsagentError(
    "PERMISSION_DENIED",
    `ACLs hide everything under ${describe(subject)}: ${whose} needs ${needed.join(" and ")}`,
  );
}

async function deniedAmong(caller: Caller, { query, token }: EmptyAnswer, rules: Rule[]): Promise<Rule[]> {
  const Requests = rules.map(([kind, Segment]) => ({
    Resource: kind.replace("_prefix", ""),
    Segment,
    Access: "read",
  }));
  const request = { Datacenter: query.args.Datacenter, Token: token, AllowStale: true, Requests };
  const answers = await caller.call("ACL.Authorize", request).catch(() => null);
  return rules.filter((_, at) => answers?.[at]?.Allow === false);
}

/** A token may have a rule for only part of a prefix. If a key that it could still read has gone, that was a deletion. */
async function couldSeeFormerKey(caller: Caller, empty: EmptyAnswer): Promise<boolean> {
  const { formerKey } = empty;
  return formerKey !== undefined && (await deniedAmong(caller, empty, [["key", formerKey]])).length === 0;
}

/** A token may have rules for only some nodes. The list of services needs none, so it shows whether there is more. */
async function hasInstances(caller: Caller, { query, token }: EmptyAnswer): Promise<boolean> {
  const {
    ServiceName = "",
    Datacenter,
    Token: _,
    AllowStale: __,
    ...rest
  } = query.args as Query["args"] & Args;
  // A tag, a filter or the like may be why the answer is empty.
  if (query.method !== "Health.ServiceNodes" || Object.values(rest).some(Boolean)) return false;
  // From the leader, since a follower may still have the instance that has just gone.
  const reply = await caller.call("Catalog.ListServices", { Datacenter, Token: token }).catch(() => null);
  return Object.keys(reply?.Services ?? {}).some((name) => name.toLowerCase() === ServiceName.toLowerCase());
}

function describe([kind, name]: Rule): string {
  return `${kind} ${JSON.stringify(name)}`;
}
