import { AsyncLocalStorage } from "node:async_hooks";

type Cleanup = () => unknown;

const currentTest = new AsyncLocalStorage<Cleanup[]>();
const fileCleanups: Cleanup[] = [];

/** Runs `cleanup` when the calling test ends, concurrent or not. From `beforeAll`, when the file ends. */
export function defer(cleanup: Cleanup) {
  (currentTest.getStore() ?? fileCleanups).push(cleanup);
}

async function runNewestFirst(cleanups: Cleanup[]) {
  const errors: unknown[] = [];
  while (cleanups.length > 0) {
    try {
      await cleanups.pop()!();
    } catch (error) {
      errors.push(error);
    }
  }
  if (errors.length > 0) throw errors[0];
}

export async function withCleanup(runTest: () => Promise<void>) {
  const cleanups: Cleanup[] = [];
  try {
    await currentTest.run(cleanups, runTest);
  } finally {
    await runNewestFirst(cleanups);
  }
}

export const cleanUpFile = () => runNewestFirst(fileCleanups);
