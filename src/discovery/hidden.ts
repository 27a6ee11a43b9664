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

/** Undefined if the answer is simply empty. Never rejects. */
export async function explainEmptiness(
  caller: Caller,
  { method, args }: Query,
  token: string,
  wasFiltered: boolean,
): Promise<TsagentError | undefined> {
  const rules = RULES[method]?.(args as Args) ?? [];
  const [subject] = rules;
  // Servers before 1.11 never say that they filtered, and later ones do not say it to the anonymous token.
  // Without the rule for a service's own name, though, nothing of it can ever be seen.
  if (!subject || (!wasFiltered && subject[0] !== "service")) return undefined;
  const Requests = rules.map(([kind, Segment]) => ({
    Resource: kind.replace("_prefix", ""),
    Segment,
    Access: "read",
  }));
  const request = { Datacenter: args.Datacenter, Token: token, AllowStale: true, Requests };
  const answers = await caller.call("ACL.Authorize", request).catch(() => null);
  const denied = rules.filter((_, at) => answers?.[at]?.Allow === false);
  if (!wasFiltered && !denied.includes(subject)) return undefined;
  const needed = (denied.length > 0 ? denied : rules).map((rule) => `${describe(rule)} { policy = "read" }`);
  const whose = token ? "the token" : "the anonymous token";
  return new TsagentError(
    "PERMISSION_DENIED",
    `ACLs hide everything under ${describe(subject)}: ${whose} needs ${needed.join(" and ")}`,
  );
}

function describe([kind, name]: Rule): string {
  return `${kind} ${JSON.stringify(name)}`;
}
