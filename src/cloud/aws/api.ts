// Signed calls to EC2 and ECS. The SDK's own clients for them would triple the bundle, for four calls.
import { defaultProvider } from "@aws-sdk/credential-provider-node";
import { MetadataService } from "@aws-sdk/ec2-metadata-service";
import { Sha256 } from "@smithy/core/checksum";
import { SignatureV4 } from "@smithy/signature-v4";
import { AWS_REGION, type AwsQuery } from "../join-string.js";
import { codeOf, plainWord, Problem } from "./problem.js";

/** Posts one action of the query's service, and gives the body of a successful reply. */
export type Post = (action: string, headers: Record<string, string>, body: string) => Promise<string>;

const METADATA_TIMEOUT_MS = 2_000;

export async function connect(query: AwsQuery): Promise<Post> {
  const { service } = query;
  const region = query.region ?? (await ownRegion());
  const credentials = query.credentials ?? (await ownCredentials(region));
  const signer = new SignatureV4({ service, region, credentials, sha256: Sha256 });
  const url = new URL(query.endpoint ?? endpointOf(service, region));
  return async (action, ownHeaders, body) => {
    const { protocol, hostname, host, pathname: path } = url;
    const request = { method: "POST", protocol, hostname, path, headers: { ...ownHeaders, host }, body };
    const { headers } = await signer.sign(request);
    // A redirect would carry the session token elsewhere.
    const reply = await fetch(url, { method: "POST", headers, body, redirect: "manual" }).catch((error) => {
      throw new Problem(`cannot reach ${host}: ${codeOf(error)}`);
    });
    const text = await reply.text();
    if (reply.ok) return text;
    const code = /(?:<Code>|"__type"\s*:\s*"(?:[^"#]*#)?)([^<"]*)/.exec(text)?.[1];
    throw new Problem(`${service}:${action} failed with ${plainWord(code)} (HTTP ${reply.status})`);
  };
}

function endpointOf(service: string, region: string): string {
  const { env } = process;
  const configured = env[`AWS_ENDPOINT_URL_${service.toUpperCase()}`] || env.AWS_ENDPOINT_URL;
  if (configured) return configured;
  const [plain, dualStack] = region.startsWith("cn-")
    ? ["amazonaws.com.cn", "api.amazonwebservices.com.cn"]
    : ["amazonaws.com", "api.aws"];
  return `https://${service}.${region}.${env.AWS_USE_DUALSTACK_ENDPOINT === "true" ? dualStack : plain}`;
}

function ownCredentials(region: string): ReturnType<ReturnType<typeof defaultProvider>> {
  const provide = defaultProvider({ clientConfig: { region }, timeout: METADATA_TIMEOUT_MS });
  return provide().catch((error: unknown) => {
    const sources = "the environment, a profile, a web identity, the container or the instance";
    throw new Problem(`no credentials from ${sources}: ${codeOf(error)}`);
  });
}

async function ownRegion(): Promise<string> {
  const { AWS_REGION: set, AWS_DEFAULT_REGION: byDefault } = process.env;
  const region = set || byDefault || (await regionFromMetadata().catch(() => undefined));
  if (region && AWS_REGION.test(region)) return region;
  throw new Problem("cannot tell which region this is: add region=, or set AWS_REGION");
}

async function regionFromMetadata(): Promise<string | undefined> {
  const { ECS_CONTAINER_METADATA_URI_V4: container, AWS_EC2_METADATA_DISABLED: disabled } = process.env;
  if (container) {
    const reply = await fetch(`${container}/task`, { signal: AbortSignal.timeout(METADATA_TIMEOUT_MS) });
    const { TaskARN } = (await reply.json()) as { TaskARN: string };
    return TaskARN.split(":")[3];
  }
  if (disabled && disabled !== "false") return undefined;
  const metadata = new MetadataService({ httpOptions: { timeout: METADATA_TIMEOUT_MS }, retries: 0 });
  // It is appended to the endpoint's "/".
  return metadata.request("latest/meta-data/placement/region", {});
}
