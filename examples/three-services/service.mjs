// What the three services share: a free port, a node of their own, maintenance and a clean stop.
// Run any number of each: node shop.mjs consul.internal
import { once } from "node:events";
import { createServer } from "node:http";
import { hostname } from "node:os";
import { startAgent } from "tsagent";

/** Serves `answer(agent, path)` as JSON, under the service name `name`. */
export async function serve(name, answer) {
  const { HOST, NODE_NAME = `${name}-${hostname()}-${process.pid}` } = process.env;
  const agent = await startAgent({ join: process.argv.slice(2), bind: HOST, port: 0, node: NODE_NAME });
  agent.on("problem", (problem) => console.error(`Consul: ${problem.message}`));

  const server = createServer(async (request, response) => {
    try {
      if (request.url === "/metrics") return response.end(await agent.metrics({ format: "prometheus" }));
      const body = { [name]: agent.node.name, ...(await answer(agent, request.url)) };
      response.setHeader("Content-Type", "application/json").end(JSON.stringify(body));
    } catch (error) {
      response.writeHead(502).end((error.cause ?? error).message);
    }
  });
  await once(server.listen(0, HOST), "listening");
  const { port } = server.address();

  // Callers get a second to hear that we are gone. Then the requests in flight finish, and may still call others.
  const stop = () => agent.leave({ drain: "1s", finish: () => once(server.close(), "close") });
  process.once("SIGTERM", stop).once("SIGINT", stop);

  const service = await agent.register({
    name,
    port,
    check: { interval: "2s", run: () => server.listening },
  });

  let isInMaintenance = false;
  process.on("SIGUSR2", () => {
    isInMaintenance = !isInMaintenance;
    const changing = isInMaintenance ? service.enableMaintenance("SIGUSR2") : service.disableMaintenance();
    changing.catch((error) => console.error(error.message));
  });
  console.log(`listening on port ${port}`);
}

export async function json(response) {
  if (!response.ok) throw new Error(`${response.url}: ${response.status} ${await response.text()}`);
  return response.json();
}
