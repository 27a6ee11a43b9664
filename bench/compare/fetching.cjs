// Times `agent.fetch` and plain `fetch` against one server in another process, and prints the time per request of each turn.
const { fork } = require("node:child_process");
const { once } = require("node:events");
const { createServer } = require("node:http");

const options = JSON.parse(process.argv[2]);
const PORT = 8080;
const REQUESTS_A_TURN = 100;
const WARM_TURNS = 30;
const TIMED_TURNS = 61;

async function timeTurn(fetch, url) {
  const startedAt = performance.now();
  for (let done = 0; done < REQUESTS_A_TURN; done++) {
    if ((await (await fetch(url)).text()) !== "ok") throw new Error(`${url} gave a wrong answer`);
  }
  return (performance.now() - startedAt) / REQUESTS_A_TURN;
}

async function main() {
  const server = fork(__filename, process.argv.slice(2));
  await once(server, "message");
  const agent = await require("tsagent").startAgent(options);
  await (await agent.register({ name: options.node, port: PORT })).synced();
  const sides = [
    { fetch, url: `http://${options.bind}:${PORT}/`, samples: [] },
    { fetch: agent.fetch, url: `http://${options.node}.service.consul/`, samples: [] },
  ];
  // Short turns, in changing order, so that both meet the same state of the machine.
  for (let turn = 0; turn < WARM_TURNS + TIMED_TURNS; turn++) {
    for (const { fetch, url, samples } of turn % 2 ? sides.toReversed() : sides)
      samples.push(await timeTurn(fetch, url));
  }
  console.log(JSON.stringify(sides.map(({ samples }) => samples.slice(WARM_TURNS))));
  server.kill();
  await agent.leave();
}

if (process.send) {
  createServer((_request, response) => response.end("ok")).listen(PORT, options.bind, () =>
    process.send("up"),
  );
} else {
  main();
}
