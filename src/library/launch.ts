// The engine ships as source text, and not as a file to load: once an application is bundled, there is no such file.
import { isJoinString } from "../cloud/join-string.js";
import { messageOf } from "../runtime/errors.js";
import { keepLines } from "./line-keeper.js";
import type { FromEngine, Setup, ToEngine } from "./protocol.js";

const ENGINE_NAME = "tsagent-engine.js";
/** An agent makes little garbage, so V8's default young heap would waste several megabytes. */
const YOUNG_HEAP_MB = 3;

const WORKER_START = `
const load = process.getBuiltinModule;
const { parentPort, workerData, receiveMessageOnPort } = load("node:worker_threads");
let source = "";
for (let piece; (piece = receiveMessageOnPort(workerData.sourcePort)); ) source += piece.message;
workerData.sourcePort.close();
const engine = {};
load("node:vm").compileFunction(source, ["module", "require"], { filename: "${ENGINE_NAME}" })(engine, load);
engine.exports.serve(parentPort, workerData.linePort);
`;

export interface Channel {
  send(message: ToEngine): void;
  close(): Promise<unknown>;
}

export interface ChannelEvents {
  message(message: FromEngine): void;
  died(reason: string): void;
}

export type Launch = (events: ChannelEvents) => Channel;

export async function launcherFor({ agent, http, dns }: Setup, inline: boolean): Promise<Launch> {
  const needsMore = http || dns || agent.acl?.login || agent.autoConfig || agent.join?.some(isJoinString);
  const { pieces } = await (needsMore ? import("built:engine-with-listeners") : import("built:engine"));
  return (events) => (inline ? launchInline(pieces.join(""), events) : launchWorker(pieces, events));
}

function launchWorker(pieces: string[], events: ChannelEvents): Channel {
  const { Worker } = process.getBuiltinModule("node:worker_threads");
  const { port1, port2: linePort } = new MessageChannel();
  // One message for each piece, because one large message would undo what scripts/lib/text-modules.ts saves.
  const { port1: sender, port2: sourcePort } = new MessageChannel();
  for (const piece of pieces) sender.postMessage(piece);
  const worker = new Worker(WORKER_START, {
    eval: true,
    name: "tsagent",
    workerData: { sourcePort, linePort },
    transferList: [sourcePort, linePort],
    // The application's --require and --import must not run in this thread: one of them may call startAgent.
    execArgv: [],
    env: Object.fromEntries(Object.entries(process.env).filter(([name]) => name !== "NODE_OPTIONS")),
    stdout: true,
    stderr: true,
    resourceLimits: { maxYoungGenerationSizeMb: YOUNG_HEAP_MB },
  });
  worker.on("exit", keepLines(port1));
  let reason: string | undefined;
  worker.on("message", events.message);
  worker.on("error", (error) => (reason = messageOf(error)));
  worker.on("exit", (code) => events.died(reason ?? `it exited with code ${code}`));
  return { send: (message) => worker.postMessage(message), close: () => worker.terminate() };
}

/** It uses a MessagePort as a worker does, so that both modes copy values and order events alike. */
function launchInline(source: string, events: ChannelEvents): Channel {
  const load = process.getBuiltinModule;
  const { port1, port2 } = new MessageChannel();
  const engine = {} as { exports: typeof import("./engine/main.js") };
  load("node:vm").compileFunction(source, ["module", "require"], { filename: ENGINE_NAME })(engine, load);
  engine.exports.serve(port2);
  port1.on("message", events.message);
  return { send: (message) => port1.postMessage(message), close: async () => port1.close() };
}
