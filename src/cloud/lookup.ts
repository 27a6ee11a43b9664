import { type Endpoint, ipFamily, parseHostPort } from "../runtime/address.js";
import type { Clock } from "../runtime/clock.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import { type JoinQuery, parseJoinString } from "./join-string.js";

export interface LookupOptions {
  /** The port of an address that is found without one. */
  port: number;
  /** The text of the bundle that asks AWS. */
  awsSource?: string;
}

const TIMEOUT_MS = 20_000;
/** How long an outcome is used again. Joins are retried far more often than a fleet should call a cloud's API. */
const REUSE_MS = { aws: 10_000, exec: 1_000 };

/** Finds the addresses that one `provider=` or `exec=` entry stands for. */
export class AddressLookup {
  /** Safe to log. */
  readonly label: string;
  readonly #query: JoinQuery;
  readonly #options: LookupOptions;
  #running: AbortController | undefined;
  #outcome: Promise<Endpoint[]> | undefined;
  #reuseUntil = 0;

  /** Throws INVALID_CONFIG or UNSUPPORTED. */
  constructor(entry: string, options: LookupOptions) {
    const query = parseJoinString(entry);
    if (query.kind === "aws" && !options.awsSource) {
      const remedy = 'import { aws } from "tsagent/aws", and pass it as the option `aws`';
      throw new TsagentError("INVALID_CONFIG", `to join by provider=aws, ${remedy}`);
    }
    this.label = query.kind === "aws" ? "provider=aws" : `exec=${query.args[0]!.split(/\s/)[0]}`;
    this.#query = query;
    this.#options = options;
  }

  /** Of the last `find`. */
  get outcome(): Promise<Endpoint[]> | undefined {
    return this.#outcome;
  }

  /** Gives at least one address, or rejects with JOIN_FAILED. */
  find(clock: Clock): Promise<Endpoint[]> {
    if (!this.#outcome || (!this.#running && clock.now() >= this.#reuseUntil))
      this.#outcome = this.#run(clock);
    return this.#outcome;
  }

  abort(): void {
    this.#running?.abort(new Error("the agent has stopped"));
  }

  async #run(clock: Clock): Promise<Endpoint[]> {
    const running = (this.#running = new AbortController());
    const giveUp = (): void => running.abort(new Error(`no answer within ${TIMEOUT_MS / 1000}s`));
    const cancelTimer = clock.after(TIMEOUT_MS, giveUp);
    try {
      const addresses = await this.#ask(running.signal);
      return addresses.map((address) => endpointOf(address, this.#options.port));
    } catch (error) {
      throw new TsagentError("JOIN_FAILED", `cannot look up ${this.label}: ${messageOf(error)}`);
    } finally {
      cancelTimer();
      this.#running = undefined;
      this.#reuseUntil = clock.now() + REUSE_MS[this.#query.kind];
    }
  }

  async #ask(signal: AbortSignal): Promise<string[]> {
    const query = this.#query;
    if (query.kind === "exec") return (await import("./exec.js")).addressesPrintedBy(query.args, signal);
    return (await import("./aws-worker.js")).askAws(this.#options.awsSource!, query, signal);
  }
}

/** Only IPs, because any other word would be sent to a DNS server and logged, and it might be a secret. */
function endpointOf(address: string, defaultPort: number): Endpoint {
  try {
    const { host, port = defaultPort } = parseHostPort(address);
    if (ipFamily(host)) return { host, port };
  } catch {
    // Its message would quote the word.
  }
  throw new Error("it gave something other than IPs, each with an optional port");
}
