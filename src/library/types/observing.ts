import type { ErrorCode } from "../../runtime/errors.js";
import type { Instance } from "./data.js";

/** By Prometheus name, such as `tsagent_calls_total`. */
export type Metrics = Record<string, Metric>;

export type Metric =
  | { type: "gauge" | "counter"; help: string; samples: { labels: Record<string, string>; value: number }[] }
  /** In seconds. Each bucket counts all that took at most `le`. */
  | { type: "histogram"; help: string; count: number; sum: number; buckets: { le: number; count: number }[] };

/** The context on the tracing channel `tsagent:operation`. */
export interface OperationMessage {
  /** The name of the agent's node, which tells several agents apart. */
  node: string;
  /** Such as `fetch`, `call`, `discover`, `lock` or `kv.get`. */
  operation: string;
  /** The host, service, key or event. */
  target: string;
  result?: unknown;
  error?: unknown;
}

/** `unreached`: the request never got there. `abandoned`: it ended for a reason of the caller's. */
export type AttemptOutcome = "answered" | "failed" | "unreached" | "abandoned";

/** On the channel `tsagent:attempt`, for each instance that `fetch` or `call` has tried. */
export interface AttemptMessage {
  node: string;
  instance: Instance;
  /** From 1. */
  attempt: number;
  outcome: AttemptOutcome;
  durationMs: number;
  error?: unknown;
}

/** On the channel `tsagent:rpc`, after each call to the servers other than a blocking query. */
export interface RpcMessage {
  node: string;
  /** Such as `Txn.Apply`. */
  method: string;
  /** With its retries. */
  durationMs: number;
  /** Set if it failed. */
  code?: ErrorCode;
}
