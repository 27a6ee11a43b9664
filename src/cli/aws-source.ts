import type { AgentOptions } from "../agent/options.js";
import { isJoinString, parseJoinString } from "../cloud/join-string.js";

/** Reads the bundle that asks AWS, if an address needs it. */
export async function withAwsSource(options: AgentOptions): Promise<AgentOptions> {
  const entries = [...(options.join ?? []), ...(options.autoConfig?.serverAddresses ?? [])];
  const isNeeded = entries.some((entry) => isJoinString(entry) && parseJoinString(entry).kind === "aws");
  return isNeeded ? { ...options, awsSource: (await import("built:aws")).aws.source } : options;
}
