import type { Server } from "../../rpc/caller.js";
import type { Context } from "../../runtime/context.js";
import { backoffMs } from "../../runtime/random.js";

/** A server that has streaming turned off logs an error at each try, so tries grow rare. */
const FIRST_RETRY_MS = 60_000;
const MAX_RETRY_MS = 6 * 60 * 60_000;

/** Which servers are worth asking for a stream. Their tags give the version, but not `rpc.enable_streaming`. */
export class StreamOffers {
  readonly #context: Context;
  readonly #isWanted: boolean;
  /** Only the followed server is ever tried, so only its refusals are kept. */
  #refused: { name: string; times: number; until: number } | undefined;

  constructor(context: Context, isWanted: boolean) {
    this.#context = context;
    this.#isWanted = isWanted;
  }

  has(server: Server | undefined): boolean {
    if (!this.#isWanted || !server?.streams) return false;
    return this.#refused?.name !== server.name || this.#context.clock.now() >= this.#refused.until;
  }

  hasAll(servers: readonly Server[]): boolean {
    return servers.length > 0 && servers.every((server) => this.has(server));
  }

  noteRefusal(server: Server, reason: string): void {
    if (!this.has(server)) return;
    const { clock, random, log } = this.#context;
    const times = this.#refused?.name === server.name ? this.#refused.times + 1 : 1;
    this.#refused = {
      name: server.name,
      times,
      until: clock.now() + backoffMs(random, times, FIRST_RETRY_MS, MAX_RETRY_MS),
    };
    if (times === 1) log.info({ server: server.name, reason }, "following services with blocking queries");
  }
}
