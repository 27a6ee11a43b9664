import type { Cancel } from "../../runtime/clock.js";
import type { Context } from "../../runtime/context.js";
import { messageOf, TsagentError } from "../../runtime/errors.js";
import { backoffMs } from "../../runtime/random.js";
import { Topic } from "../../runtime/topic.js";
import { sleep, waitFor } from "../../runtime/wait.js";
import type { RpcClient } from "../client.js";
import type { TlsCredentials } from "./credentials.js";
import { parseCertificate } from "./files.js";
import { renewalAgeMs, ROTATION_SPREAD_MS, watchRoots } from "./renewal.js";
import { requestCertificate } from "./sign.js";
import { alternativeNames } from "./signing-request.js";

const FIRST_BACKOFF_MS = 500;
const MAX_BACKOFF_MS = 30_000;

export interface AutoEncryptOptions {
  credentials: TlsCredentials;
  /** Knows the servers, and watches their CA. */
  rpc: Pick<RpcClient, "call" | "servers" | "serversChanged">;
  /** The agent token, else the default one. It needs write on our node. */
  token(): string | undefined | Promise<string>;
  localAddress?: string;
}

/** Gets our client certificate from the servers and keeps it fresh. The key never leaves memory. */
export class AutoEncrypt {
  readonly #context: Context;
  readonly #options: AutoEncryptOptions;
  readonly #stopping = new AbortController();
  readonly #nudged = new Topic();

  /** Starts at once. Throws INVALID_CONFIG for a name that no certificate can hold. */
  constructor(context: Context, options: AutoEncryptOptions) {
    const { identity, settings } = options.credentials;
    alternativeNames(identity, settings.autoEncrypt ?? {});
    this.#context = context;
    this.#options = options;
    void this.#run();
  }

  /** Ends the wait after a failed request. Call it when the token changes. */
  retryNow(): void {
    if (!this.#stopping.signal.aborted) this.#options.credentials.issueRetried();
    this.#nudged.emit();
  }

  close(): void {
    const reason = new TsagentError("CLOSED", "the agent has stopped");
    this.#stopping.abort(reason);
    this.#options.credentials.issueFailed(reason);
  }

  async #run(): Promise<void> {
    const { clock, random, log, counters } = this.#context;
    const { credentials, rpc } = this.#options;
    const { signal } = this.#stopping;
    let failures = 0;
    let rejections = 0;
    let lastProblem = "";
    while (!signal.aborted) {
      try {
        while (rpc.servers().length === 0) await waitFor((resolve) => rpc.serversChanged.on(resolve), signal);
        const { renewInMs, rootId } = await this.#obtain();
        failures = 0;
        lastProblem = "";
        const reason = await this.#untilRenewal(renewInMs, rootId);
        // If a new certificate does not help, asking for more of them will not either.
        rejections = reason === "rejected" ? rejections + 1 : 0;
        if (rejections > 0)
          await sleep(clock, backoffMs(random, rejections, FIRST_BACKOFF_MS, MAX_BACKOFF_MS), signal);
        if (reason === "rotated") await sleep(clock, random() * ROTATION_SPREAD_MS, signal);
      } catch (cause) {
        if (signal.aborted) return;
        const error = cause instanceof TsagentError ? cause : new TsagentError("MALFORMED", messageOf(cause));
        counters.add("auto_encrypt_failures");
        if (error.message !== lastProblem)
          log.warn({ error: error.message }, "auto_encrypt got no certificate");
        lastProblem = error.message;
        credentials.issueFailed(error);
        await this.#backOff(++failures);
      }
    }
  }

  #backOff(failures: number): Promise<void> {
    const { clock, random } = this.#context;
    return waitFor((resolve) => {
      const cancels: Cancel[] = [
        clock.after(backoffMs(random, failures, FIRST_BACKOFF_MS, MAX_BACKOFF_MS), resolve),
        this.#nudged.on(resolve),
        this.#options.rpc.serversChanged.on(resolve),
      ];
      return () => cancels.forEach((cancel) => cancel());
    }, this.#stopping.signal).catch(() => {});
  }

  async #obtain(): Promise<{ renewInMs: number; rootId: string }> {
    const { clock, random, log, counters } = this.#context;
    const { credentials, rpc, token, localAddress } = this.#options;
    const request = { credentials, token: await token(), localAddress, signal: this.#stopping.signal };
    const { pair, reply } = await requestCertificate(clock, rpc.servers(), request);
    const { validTo } = parseCertificate(pair.cert);
    const roots = reply.ConnectCARoots.Roots?.map(({ RootCert }) => RootCert);
    credentials.useIssued(pair, reply.VerifyServerHostname, roots);
    counters.add("auto_encrypt_certificates");
    log.info({ expires: new Date(validTo).toISOString() }, "auto_encrypt got a certificate");
    return { renewInMs: renewalAgeMs(pair.cert, random), rootId: reply.ConnectCARoots.ActiveRootID };
  }

  async #untilRenewal(renewInMs: number, rootId: string): Promise<"aged" | "rotated" | "rejected"> {
    const { credentials, rpc } = this.#options;
    const { datacenter } = credentials.identity;
    const watching = new AbortController();
    return waitFor((resolve) => {
      watchRoots(this.#context, rpc, { datacenter, rootId }, watching.signal).then(resolve, () => {});
      const cancelTimer = this.#context.clock.after(renewInMs, () => resolve("aged"));
      return () => {
        cancelTimer();
        watching.abort();
      };
    }, this.#stopping.signal);
  }
}
