// Changes to one instance of the large service.
import { setTimeout as sleep } from "node:timers/promises";
import { median } from "../lib/figures.js";
import type { HttpConnection } from "../lib/http-client.js";

export const CHANGES = 60;
/** Lets a watcher block again before the next change. */
const PAUSE_MS = 30;

export function registration(at: number, Status: string): object {
  const Service = { ID: "large", Service: "large", Port: 8080, Tags: ["v1"] };
  const Check = { CheckID: "service:large", Name: "ready", ServiceID: "large", Status };
  return { Node: `large-${at}`, Address: `127.9.${at >> 8}.${at & 0xff}`, Service, Check };
}

/** Makes each change, and gives the median time from sending it to `woken`. The status has flipped back at the end. */
export async function timeChanges(writer: HttpConnection, woken: () => Promise<unknown>): Promise<number> {
  const samples: number[] = [];
  for (let change = 0; change < CHANGES; change++) {
    const waking = woken().then(() => performance.now());
    await sleep(PAUSE_MS);
    const sentAt = performance.now();
    await writer.request("PUT", "/v1/catalog/register", registration(0, change % 2 ? "passing" : "critical"));
    samples.push((await waking) - sentAt);
  }
  return median(samples);
}
