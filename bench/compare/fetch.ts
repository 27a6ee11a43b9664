import { join } from "node:path";
import { run } from "../../scripts/lib/child.js";
import { median } from "../lib/figures.js";
import { nameAt, newIp, type Server } from "../lib/peers.js";
import type { Results } from "./results.js";

/** Consul's client has no such call, so the baseline is plain `fetch` on the same Node. */
export async function measureFetch(server: Server, results: Results, rounds: number): Promise<void> {
  for (const node of results.turns(rounds).filter((side) => side !== "go")) {
    const bind = newIp();
    const options = JSON.stringify({ join: [server.ip], bind, node: nameAt(bind) });
    const output = await run(node, [join(import.meta.dirname, "fetching.cjs"), options]);
    const [plainMs, oursMs] = JSON.parse(output) as [number[], number[]];
    results.add("fetch", node, median(oursMs));
    results.addBaseline("fetch", node, median(plainMs));
  }
}
