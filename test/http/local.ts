import { once } from "node:events";
import { connect } from "node:net";
import { Agent, type Surroundings } from "../../src/agent/agent.js";
import type { AgentOptions } from "../../src/agent/options.js";
import type { HttpHooks, HttpOptions } from "../../src/http/options.js";
import { startHttp } from "../../src/http/server.js";
import { newIp } from "../support/addresses.js";
import { defer } from "../support/cleanup.js";
import { recordingLogger } from "../support/context.js";
import { Api } from "../support/http.js";

interface Setup {
  agent?: AgentOptions;
  surroundings?: Surroundings;
  http?: HttpOptions;
  hooks?: HttpHooks;
}

/** An agent in this process, with its HTTP API. Unless it is told to join, it knows no server. */
export async function serveLocally({ agent: options, surroundings, http, hooks }: Setup = {}) {
  const [host, log] = [newIp(), recordingLogger()];
  const agent = await Agent.start(
    { node: "local", bind: host, port: 0, ...options },
    { log, ...surroundings },
  );
  defer(() => agent.close());
  const server = await startHttp(agent, { listeners: [{ host, port: 0 }], ...http }, hooks);
  defer(() => server.close());
  return { agent, server, log, http: new Api(server.addresses[0]) };
}

/** Sends bytes that no HTTP client would. `received` is all that came back, once the connection has closed. */
export async function sendRaw({ url }: Api, text: string) {
  const { hostname, port } = new URL(url);
  const socket = connect(Number(port), hostname);
  defer(() => socket.destroy());
  let heard = "";
  socket.on("data", (chunk) => (heard += chunk)).on("error", () => {});
  const received = new Promise<string>((resolve) => socket.on("close", () => resolve(heard)));
  await once(socket, "connect");
  socket.write(text);
  return { socket, received, heard: () => heard };
}

export const head = (request: string, ...headers: string[]) =>
  [`${request} HTTP/1.1`, "Host: agent", ...headers, "", ""].join("\r\n");
