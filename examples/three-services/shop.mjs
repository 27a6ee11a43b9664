import { json, serve } from "./service.mjs";

await serve("shop", async (agent, path) => json(await agent.fetch(`http://orders.service.consul${path}`)));
