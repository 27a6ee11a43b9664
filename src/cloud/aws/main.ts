// The entry of the bundle that holds AWS's SDK. Nothing imports this folder: ../aws-worker.ts evaluates its text.
import type { AwsAnswer } from "../aws-worker.js";
import type { AwsQuery } from "../join-string.js";
import { connect } from "./api.js";
import { instanceAddresses } from "./ec2.js";
import { taskAddresses } from "./ecs.js";
import { codeOf, Problem } from "./problem.js";

/** One that answers is enough to join. */
const MAX_ADDRESSES = 1_000;

export async function answer(query: AwsQuery): Promise<AwsAnswer> {
  const [find, what] = query.service === "ecs" ? [taskAddresses, "task"] : [instanceAddresses, "instance"];
  const addresses: string[] = [];
  try {
    for await (const address of find(await connect(query), query)) {
      if (addresses.push(address) >= MAX_ADDRESSES) break;
    }
  } catch (error) {
    return { problem: error instanceof Problem ? error.message : `cannot read the reply: ${codeOf(error)}` };
  }
  const tag = JSON.stringify(`${query.tagKey}=${query.tagValue}`);
  return addresses.length > 0
    ? { addresses }
    : { problem: `no running ${what} with an address has the tag ${tag}` };
}
