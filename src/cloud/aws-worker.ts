// AWS's SDK runs in a thread that ends with the lookup, so that the agent gets all its memory back.
import { once } from "node:events";
import type { AwsQuery } from "./join-string.js";

export type AwsAnswer = { addresses: string[] } | { problem: string };

/** It also bounds what an oversized reply can cost. */
const MAX_HEAP_MB = 128;

const WORKER_START = `
const load = process.getBuiltinModule;
const { parentPort, workerData } = load("node:worker_threads");
const aws = {};
load("node:vm").compileFunction(workerData.source, ["module", "require"])(aws, load);
aws.exports.answer(workerData.query).then((answer) => parentPort.postMessage(answer));
`;

/** `source` is the bundle of aws/main.ts. */
export async function askAws(source: string, query: AwsQuery, signal: AbortSignal): Promise<string[]> {
  signal.throwIfAborted();
  const { NODE_OPTIONS, ...env } = process.env;
  const worker = new (process.getBuiltinModule("node:worker_threads").Worker)(WORKER_START, {
    eval: true,
    workerData: { source, query },
    // An application's --require and --import must not run here, and the SDK's warnings are not for our log.
    execArgv: [],
    env,
    stdout: true,
    stderr: true,
    resourceLimits: { maxOldGenerationSizeMb: MAX_HEAP_MB },
  });
  worker.on("error", () => {});
  try {
    const [answer] = (await once(worker, "message", { signal }).catch((error: NodeJS.ErrnoException) => {
      throw signal.reason ?? new Error(`its thread failed with ${error.code ?? error.name}`);
    })) as [AwsAnswer];
    if ("problem" in answer) throw new Error(answer.problem);
    return answer.addresses;
  } finally {
    void worker.terminate();
  }
}
