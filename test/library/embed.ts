import type { Worker } from "node:worker_threads";
import { type AgentOptions, startAgent } from "../../dist/index.js";
import { nameAt, newIp } from "../support/addresses.js";
import { defer } from "../support/cleanup.js";

export const MODES = [
  { mode: "in a worker", inline: false },
  { mode: "inline", inline: true },
];

/** Starts the built library on an address of its own. The agent leaves when the test ends. */
export async function embed(options: AgentOptions = {}) {
  const bind = options.bind ?? newIp();
  const agent = await startAgent({ node: nameAt("app", bind), bind, ...options });
  defer(() => agent.leave());
  return agent;
}

/** Each worker thread that starts from now until the test ends. Such a test cannot be concurrent. */
export function collectWorkers() {
  const workers: Worker[] = [];
  const collect = (worker: Worker) => void workers.push(worker);
  process.on("worker", collect);
  defer(() => process.off("worker", collect));
  return workers;
}

/** The first answer of a watch that satisfies `holds`. The watch stays open. */
export async function answerWhere<Answer>(watch: AsyncIterator<Answer>, holds: (answer: Answer) => unknown) {
  for (;;) {
    const { done, value } = await watch.next();
    if (done) throw new Error("the watch has ended");
    if (holds(value)) return value;
  }
}

export function collect(agent, name: string) {
  const events = [];
  agent.on(name, (event) => events.push(event));
  return events;
}

export const aborted = (signal: AbortSignal) =>
  new Promise((resolve) =>
    signal.aborted ? resolve(signal.reason) : signal.addEventListener("abort", () => resolve(signal.reason)),
  );
