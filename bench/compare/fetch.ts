import { join } from "node:path";
import { run } from "../../scripts/lib/child.js";
import { median } from "../lib/figures.js";
import { nameAt, newIp, type Server } from "../lib/peers.js";
import type { Results } from "./results.js";

/** Consul's client has no such call, so its column has plain `fetch`. */
export async function measureFetch(server: Server, results: Results, rounds: number): Promise<void> {
  for (let round = 0; round < rounds; round++) {
    const bind = newIp();
    const options = JSON.stringify({ join: [server.ip], bind, node: nameAt(bind) });
    const output = await run(process.execPath, [join(import.meta.dirname, "fetching.cjs"), options]);
    const [plainMs, oursMs] = JSON.parse(output) as [number[], number[]];
    results.add("fetch", "go", median(plainMs));
    results.add("fetch", "ours", median(oursMs));
  }
}
