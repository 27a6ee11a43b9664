// The application whose memory is measured with and without an agent inside. It runs with no V8 flags.
const { once } = require("node:events");
const { createServer, get } = require("node:http");

const { options, host, requests, discover, watch } = JSON.parse(process.argv[2]);
const LOOKUPS = 20_000;

async function timeDiscover(agent) {
  const pass = async () => {
    const startedAt = performance.now();
    for (let done = 0; done < LOOKUPS; done++) {
      if ((await agent.discover(discover)).length !== 1)
        throw new Error("discover did not find one instance");
    }
    return (performance.now() - startedAt) / LOOKUPS;
  };
  await pass();
  return pass();
}

async function main() {
  const server = createServer((_request, response) => response.end("ok")).listen(8080, host);
  for (let done = 0; done < requests; done++) {
    const [response] = await once(get(`http://${host}:8080/`), "response");
    await once(response.resume(), "end");
  }
  if (!options) return;
  const agent = await require("tsagent").startAgent(options);
  const stop = () => agent.leave().then(() => server.close());
  process.once("SIGTERM", stop);
  if (discover) {
    console.log(await timeDiscover(agent));
    return stop();
  }
  const service = await agent.register({ name: "idle", port: 8080, check: { ttl: "10s" } });
  await service.pass();
  setInterval(() => service.pass().catch(() => {}), 3_000).unref();
  if (watch) for await (const answer of agent.watch(watch)) void answer;
}

main();
