import type { IncomingMessage } from "node:http";
import type { HttpHandler, Watch } from "../../config/watches.js";
import type { Uint64 } from "../../rpc/types.js";
import type { Clock } from "../../runtime/clock.js";
import { runCommand } from "../../runtime/command.js";
import { OutputTail } from "../../runtime/output-tail.js";
import { lookupUntil } from "../../runtime/resolver.js";

const MAX_OUTPUT_BYTES = 4096;

export interface WatchData {
  index: Uint64;
  json: string;
}

export interface HandlerOutcome {
  /** Absent if the handler succeeded. */
  failure?: string;
  output: string;
}

/** Hands a change to a command's standard input, or to a URL. It is never part of a command line. */
export async function runHandler(
  clock: Clock,
  handler: Watch["handler"],
  change: WatchData,
  signal: AbortSignal,
): Promise<HandlerOutcome> {
  const [index, json] = [String(change.index), `${change.json}\n`];
  if (!("args" in handler)) return post(clock, handler, index, json, signal);
  const options = { stdin: json, env: { CONSUL_INDEX: index }, outputMaxSize: MAX_OUTPUT_BYTES, signal };
  const { exitCode, output } = await runCommand(clock, handler.args, options);
  if (exitCode === 0) return { output };
  return { output, failure: `exit status ${exitCode}` };
}

async function post(
  clock: Clock,
  handler: HttpHandler,
  index: string,
  json: string,
  signal: AbortSignal,
): Promise<HandlerOutcome> {
  const url = new URL(handler.url);
  const { request } = process.getBuiltinModule(
    url.protocol === "https:" ? "node:https" : "node:http",
  ) as typeof import("node:https");
  const verifies = url.protocol === "https:" && !handler.tlsSkipVerify;
  const trust = verifies ? (await import("../../rpc/tls/system-trust.js")).systemTrust() : undefined;
  const ended = new AbortController();
  const outgoing = request(url, {
    method: handler.method,
    headers: {
      "Content-Type": "application/json",
      ...handler.header,
      "Content-Length": Buffer.byteLength(json),
      "X-Consul-Index": index,
    },
    rejectUnauthorized: !handler.tlsSkipVerify,
    ...(trust && { secureContext: trust }),
    lookup: lookupUntil(ended.signal),
    agent: false,
    signal,
  });
  const cancelTimeout = clock.after(handler.timeoutMs, () => outgoing.destroy(new Error("it timed out")));
  try {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      outgoing.on("response", resolve).on("error", reject).end(json);
    });
    const tail = new OutputTail(MAX_OUTPUT_BYTES);
    for await (const chunk of response) tail.add(chunk as Buffer);
    const status = response.statusCode ?? 0;
    return {
      output: tail.text(),
      failure: status >= 200 && status < 300 ? undefined : `HTTP status ${status}`,
    };
  } finally {
    cancelTimeout();
    ended.abort();
  }
}
