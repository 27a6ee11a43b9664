import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Router } from "../../../src/http/serving/router.js";
import { ROUTES } from "../../../src/http/routes/index.js";
import { type Consul, eventually, startTsagent, tempDir } from "../../support/index.js";

/** Starts tsagent with a configuration file, and waits until it is ready. */
export async function startOurs(server: Consul, config: object = {}) {
  const configFile = join(tempDir(), "agent.json");
  writeFileSync(configFile, JSON.stringify(config));
  const agent = await startTsagent({ join: [server.address], args: ["--config-file", configFile] });
  await agent.process.whileRunning(() => agent.http.get("/v1/tsagent/ready"));
  await eventually(async () => (await server.node(agent.name))?.Node.Meta != null);
  return { ...agent, configFile };
}

const router = new Router(ROUTES);

/** The routes that none of the requests, each written as "GET /v1/...", would reach. */
export function routesMissingFrom(requests: string[]) {
  const reached = requests.map((request) => {
    const [method, path] = request.split(/[ ?]/);
    return router.match(path)?.byMethod.get(method);
  });
  return ROUTES.filter((route) => !reached.includes(route)).map(({ method, path }) => `${method} ${path}`);
}
