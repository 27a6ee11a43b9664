// Entries of `retry_join` that say how to find addresses. They may hold credentials, so no message quotes one.
import { type ErrorCode, TsagentError } from "../runtime/errors.js";

export interface AwsQuery {
  kind: "aws";
  service: "ec2" | "ecs";
  tagKey: string;
  tagValue: string;
  addressType: "private_v4" | "public_v4" | "public_v6";
  region?: string;
  endpoint?: string;
  cluster?: string;
  family?: string;
  credentials?: { accessKeyId: string; secretAccessKey: string; sessionToken?: string };
}

export interface ExecQuery {
  kind: "exec";
  args: string[];
}

export type JoinQuery = AwsQuery | ExecQuery;

const EXEC = /^\s*exec\s*=/;
export const AWS_REGION = /^[a-z\d-]{1,40}$/;

export function isJoinString(entry: string): boolean {
  return EXEC.test(entry) || /provider\s*=/.test(entry);
}

export function parseJoinString(entry: string): JoinQuery {
  return EXEC.test(entry) ? execQuery(entry.replace(EXEC, "")) : awsQuery(pairsOf(entry));
}

function refuse(problem: string, code: ErrorCode = "INVALID_CONFIG"): never {
  throw new TsagentError(code, problem);
}

/** Words with white space between them. Quotes keep one together, and nothing else is special. */
function execQuery(command: string): ExecQuery {
  const word = /(?:[^\s"']|"[^"]*"|'[^']*')+/g;
  if (command.replace(word, "").trim()) refuse("exec=: the command has a quote that is not closed");
  const args = (command.match(word) ?? []).map((each) => each.replace(/"([^"]*)"|'([^']*)'/g, "$1$2"));
  if (!args[0]) refuse("exec= needs a command that prints addresses");
  // The program's name goes into messages, so it must not be a variable or a whole command line.
  if (args[0].includes("="))
    refuse("exec= takes a program and its arguments. For a shell, use exec=sh -c '...'");
  return { kind: "exec", args };
}

/** go-discover's `key=value key="a value"`. */
function pairsOf(entry: string): Map<string, string> {
  const pair = /\s*(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s="]+))(?:\s+|$)/y;
  const pairs = new Map<string, string>();
  while (pair.lastIndex < entry.length) {
    const position = `pair ${pairs.size + 1} of the provider= string`;
    const [, key = "", quoted, bare] =
      pair.exec(entry) ??
      refuse(`${position} is not key=value. A value with a space or "=" needs double quotes`);
    if (pairs.has(key)) refuse(`${position} repeats a key`);
    pairs.set(key, bare ?? quoted!.replace(/\\(["\\])/g, "$1"));
  }
  return pairs;
}

/** As in Consul, an unknown key has no effect, and an unknown `service` or `addr_type` means the default. */
function awsQuery(pairs: Map<string, string>): AwsQuery {
  const given = (key: string): string | undefined => pairs.get(key) || undefined;
  const provider = given("provider") ?? "";
  if (provider !== "aws") {
    const which = /^[a-z][a-z\d]{1,15}$/.test(provider) ? `provider=${provider}` : "this provider";
    const remedy = "use a DNS name, or exec=COMMAND with a command that prints the addresses";
    refuse(`${which} is not supported, only provider=aws: ${remedy}`, "UNSUPPORTED");
  }
  const region = given("region");
  const endpoint = given("endpoint")?.replace(/^(?!\w+:\/\/)/, "https://");
  const addressType = given("addr_type");
  const accessKeyId = given("access_key_id");
  const secretAccessKey = given("secret_access_key");
  if (region && !AWS_REGION.test(region)) refuse("provider=aws: region must be a name such as us-east-1");
  if (endpoint && !(/^https?:\/\/[^@]+$/.test(endpoint) && URL.canParse(endpoint)))
    refuse("provider=aws: endpoint must be an http:// or https:// URL");
  return {
    kind: "aws",
    service: given("service") === "ecs" ? "ecs" : "ec2",
    tagKey: given("tag_key") ?? refuse("provider=aws needs tag_key and tag_value, all in one string"),
    tagValue: given("tag_value") ?? "",
    addressType: addressType === "public_v4" || addressType === "public_v6" ? addressType : "private_v4",
    region,
    endpoint,
    cluster: given("ecs_cluster"),
    family: given("ecs_family"),
    credentials:
      accessKeyId && secretAccessKey
        ? { accessKeyId, secretAccessKey, sessionToken: given("session_token") }
        : undefined,
  };
}
