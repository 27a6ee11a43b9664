// An HTTP service that is its own Consul node. Usage: node server.mjs consul.internal
import { once } from "node:events";
import { createServer } from "node:http";
import { startAgent } from "tsagent";

const { HOST, PORT = "8080", NODE_NAME } = process.env;
const agent = await startAgent({ join: process.argv.slice(2), bind: HOST, node: NODE_NAME });
agent.on("problem", (problem) => console.error(`Consul: ${problem.message}`));

const server = createServer(async (_request, response) => {
  try {
    // After the first call, this is answered from memory.
    const instances = await agent.discover("hello");
    const peers = instances.map(({ address, port }) => `${address}:${port}`);
    response.setHeader("Content-Type", "application/json");
    response.end(JSON.stringify({ from: agent.node.name, peers }));
  } catch (error) {
    response.writeHead(503).end(error.message);
  }
});
await once(server.listen(Number(PORT), HOST), "listening");

// Callers get a second to hear that we are gone. Then the requests in flight finish, while discovery still works.
const stop = () => agent.leave({ drain: "1s", finish: () => once(server.close(), "close") });
process.once("SIGTERM", stop).once("SIGINT", stop);

await agent.register({
  name: "hello",
  port: server.address().port,
  // It runs on this thread, so a blocked event loop turns it critical too.
  check: { interval: "2s", run: () => server.listening },
});
console.log(`listening on port ${server.address().port}`);
