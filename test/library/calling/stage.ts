// `agent.fetch` and `agent.call` against real servers on loopback, with a catalog that the test sets by hand.
import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { Outgoing } from "../../../src/library/outgoing.js";
import { Counters } from "../../../src/runtime/counters.js";
import { defer } from "../../support/cleanup.js";

export const instanceAt = (port: number, more = {}) => ({
  id: `api-${port}`,
  node: "node",
  address: "127.0.0.1",
  port,
  ports: {},
  weight: 1,
  ...more,
});

export function stage(...initial: object[]) {
  let answer = { instances: initial };
  const questions = [];
  const attempts = [];
  const counters = new Counters();
  const peek = (question) => (questions.push(question), answer);
  const { fetch, call } = new Outgoing({
    domain: "consul",
    counters,
    watches: { peeker: (question) => () => peek(question), read: async (question) => peek(question) },
    diagnostics: {
      trace: (_operation, _target, run) => run(),
      publishAttempt: (make) => attempts.push(make()),
    },
  });
  return {
    fetch,
    call,
    counters,
    questions,
    outcomes: () => attempts.map(({ outcome }) => outcome),
    list: (...instances: object[]) => void (answer = { instances }),
  };
}

/** Keeps each request that it has read whole. By default it answers with its port. */
export async function serve(answer?: RequestListener, tls?: object) {
  const requests = [];
  const listener = async (request, response) => {
    const chunks = await request.toArray().catch(() => undefined);
    if (!chunks) return;
    const { method, url, headers } = request;
    requests.push({ method, url, headers, body: Buffer.concat(chunks).toString() });
    if (answer) answer(request, response);
    else response.end(String(port));
  };
  const server = tls ? createTlsServer(tls, listener) : createServer(listener);
  await once(server.listen(0, "127.0.0.1"), "listening");
  defer(() => server.close().closeAllConnections());
  const { port } = server.address();
  return { server, port, requests, instance: instanceAt(port) };
}

export async function closedPort() {
  const { server, instance } = await serve();
  await once(server.close(), "close");
  return instance;
}

/** An instance that is picked first whenever it may be. */
export const favoured = (instance: object) => ({ ...instance, weight: 1e12 });

/** The class of the dispatcher behind Node's `fetch`. */
export async function undiciAgent(options: object) {
  await fetch("data:,");
  const global =
    globalThis[Symbol.for("undici.globalDispatcher.2")] ??
    globalThis[Symbol.for("undici.globalDispatcher.1")];
  const dispatcher = new global.constructor(options);
  defer(() => dispatcher.destroy());
  return dispatcher;
}
