import { json, serve } from "./service.mjs";

await serve("orders", async (agent, path) => json(await agent.fetch(`http://stock.service.consul${path}`)));
