import { Replacements, Setbacks } from "../../acl/setbacks.js";
import { Keyring } from "../../gossip/wire/keyring.js";
import { isRefusal } from "../../rpc/server-errors.js";
import { parseCertificate } from "../../rpc/tls/files.js";
import { type Grant, mayHaveLeftToken } from "../../rpc/tls/initial-configuration.js";
import { renewalAgeMs, ROTATION_SPREAD_MS, watchRoots } from "../../rpc/tls/renewal.js";
import { issuedPair } from "../../rpc/tls/sign.js";
import { createSigningRequest } from "../../rpc/tls/signing-request.js";
import type { Cancel } from "../../runtime/clock.js";
import { hasCode, messageOf, TsagentError } from "../../runtime/errors.js";
import { Topic } from "../../runtime/topic.js";
import { sleep, waitFor } from "../../runtime/wait.js";
import type { ReplacedFile } from "../../store/replaced-file.js";
import type { Agent } from "../agent.js";
import { parseJoinAddress } from "../membership/options.js";
import { Introduction, isGrantFor, keysWith } from "./introduction.js";

/** Time for a join to try the new key, before the old refusal is taken as a reason to ask again. */
const FIRST_GRANT_GAP_MS = 20_000;
/** Each grant leaves a token on the servers for good, so grants that do not help become this rare. */
const MAX_GRANT_GAP_MS = 60 * 60_000;
/** So does a request that the leader is too busy to finish. Those are spaced out less, since they will succeed. */
const FIRST_WASTE_GAP_MS = 10_000;
const MAX_WASTE_GAP_MS = 5 * 60_000;
/** A server that is stopping, or has too many connections, hangs up just as one that refuses our certificate. */
const TLS_SECOND_LOOK_MS = 2_000;

/** `everything` takes the JWT. A certificate takes only the agent token, so it outlives the JWT. */
type Need = "everything" | "certificate";

/** Consul's `auto_config`: gets the agent token, the gossip key and a certificate, and replaces what goes bad. */
export class AutoConfig {
  /** `grant` or `problem` may differ. */
  readonly changed = new Topic();
  readonly setbacks: Setbacks;
  grant: Grant | undefined;
  readonly #agent: Agent;
  readonly #file: ReplacedFile | undefined;
  readonly #introduction: Introduction;
  readonly #grants: Replacements;
  readonly #wasted: Replacements;
  readonly #stopping = new AbortController();
  readonly #cancels: Cancel[] = [];
  #renewAt = 0;

  constructor(agent: Agent, file: ReplacedFile | undefined) {
    const { context, settings } = agent;
    this.#agent = agent;
    // The grant holds the gossip key.
    this.#file = settings.disableKeyringFile ? undefined : file;
    this.#introduction = new Introduction(context, settings);
    this.setbacks = new Setbacks(context, () => agent.membership.size);
    this.#wasted = new Replacements(context, FIRST_WASTE_GAP_MS, MAX_WASTE_GAP_MS);
    this.#grants = new Replacements(context, FIRST_GRANT_GAP_MS, MAX_GRANT_GAP_MS);
  }

  /** Why we lack a grant that works, once a request has failed. */
  get problem(): TsagentError | undefined {
    return this.#needsEverything() ? this.setbacks.last : undefined;
  }

  /** The agent begins to join as soon as there is a grant. */
  start(carried?: Grant): void {
    const { settings, servers, authorizer, keysChanged } = this.#agent;
    // Our own routes are closed until the servers say that they use no ACLs.
    authorizer.useDefaults({ enabled: true });
    this.#cancels.push(
      this.#introduction.jwt.onChange(() => this.setbacks.jwtChanged()),
      servers.listChanged.on(() => this.setbacks.serversChanged()),
      // So that a key which the pool has retired does not linger on the disk.
      keysChanged.on((keys) => this.grant && this.#keep({ ...this.grant, keys })),
    );
    const known = carried ?? (this.#file?.entries.get("grant") as Grant | undefined);
    if (isGrantFor(known, settings)) this.#apply(known, false);
    this.#run().catch(() => {}); // Only a stop ends it.
  }

  close(): void {
    this.#stopping.abort(new TsagentError("CLOSED", "the agent has stopped"));
    for (const cancel of this.#cancels) cancel();
  }

  async #run(): Promise<never> {
    const { clock, counters } = this.#agent.context;
    const { signal } = this.#stopping;
    for (;;) {
      const need = this.#needsEverything() ? "everything" : await this.#untilNeed(signal);
      try {
        if (need === "certificate" && (await this.#renewCertificate(signal))) continue;
        // After a wait, the loop checks again whether a new grant is still needed.
        const waitMs = Math.max(this.#grants.waitMs, this.#wasted.waitMs);
        if (waitMs > 0) await sleep(clock, waitMs, signal);
        else await this.#requestGrant(signal);
      } catch (error) {
        signal.throwIfAborted();
        counters.add("auto_config_failures");
        this.setbacks.note("auto_config failed", error);
        this.changed.emit();
        await this.setbacks.backOff(signal);
      }
    }
  }

  #needsEverything(): boolean {
    const { membership, discovery } = this.#agent;
    const { phase, problem } = membership.state;
    const isKeyRefused = phase !== "member" && hasCode(problem, "KEY_MISMATCH");
    return !this.grant || isKeyRefused || discovery.ownTokens.isDead(this.grant.agentToken);
  }

  async #untilNeed(signal: AbortSignal): Promise<Need> {
    const { context, membership, discovery, servers } = this.#agent;
    const { clock, random } = context;
    const watching = new AbortController();
    const untilCertificateIsDue = async (): Promise<Need> => {
      while (servers.list().length === 0)
        await waitFor((resolve) => servers.listChanged.on(resolve), watching.signal);
      const aged = sleep(clock, this.#renewAt - clock.now(), watching.signal);
      const reason = await Promise.race([
        aged,
        watchRoots(context, servers.rpc, this.grant!, watching.signal),
      ]);
      if (reason === "rotated") await sleep(clock, random() * ROTATION_SPREAD_MS, watching.signal);
      // If TLS still fails, renewing the certificate finds that out, and leads to a new grant.
      if (reason === "rejected") await sleep(clock, TLS_SECOND_LOOK_MS, watching.signal);
      return "certificate";
    };
    return waitFor<Need>((resolve) => {
      const look = (): void => {
        if (this.#needsEverything()) resolve("everything");
      };
      const cancels = [membership.stateChanged.on(look), discovery.ownTokens.changed.on(look)];
      untilCertificateIsDue().then(resolve, () => {});
      return () => {
        cancels.forEach((cancel) => cancel());
        watching.abort();
      };
    }, signal);
  }

  async #requestGrant(signal: AbortSignal): Promise<void> {
    const { context, servers } = this.#agent;
    const route = { credentials: servers.tls!, localAddress: servers.localAddress, signal };
    const grant = await this.#introduction.request(route, servers.list()).catch((error: unknown) => {
      if (mayHaveLeftToken(error)) (hasCode(error, "UNSUPPORTED") ? this.#grants : this.#wasted).note();
      throw error;
    });
    signal.throwIfAborted();
    this.#grants.note();
    this.setbacks.clear();
    context.counters.add("auto_config_grants");
    context.log.info({ expires: expiryOf(grant) }, "auto_config got the agent's credentials");
    this.#apply(grant, true);
  }

  /** False if the servers no longer accept our token or our certificate. */
  async #renewCertificate(signal: AbortSignal): Promise<boolean> {
    const { context, servers, settings } = this.#agent;
    const { datacenter: Datacenter, agentToken: Token } = this.grant!;
    const { csr, key } = createSigningRequest(settings, settings.autoConfig!);
    try {
      // The root first: if it rotates between the two calls, we renew once more rather than too seldom.
      const { ActiveRootID: rootId, Roots } = await servers.rpc.call(
        "ConnectCA.Roots",
        { Datacenter },
        { signal },
      );
      const { CertPEM } = await servers.rpc.call(
        "ConnectCA.Sign",
        { Datacenter, Token, CSR: csr },
        { signal },
      );
      const roots = Roots?.map(({ RootCert }) => RootCert) ?? [];
      const grant = { ...this.grant!, rootId, roots, pair: issuedPair(CertPEM, key) };
      this.setbacks.clear();
      context.counters.add("auto_config_certificates");
      context.log.info({ expires: expiryOf(grant) }, "auto_config renewed the certificate");
      this.#useCertificate(grant, true);
      this.#keep(grant);
      return true;
    } catch (error) {
      if (isRefusal(error) || hasCode(error, "TLS_FAILED")) return false;
      throw error;
    }
  }

  #apply(grant: Grant, isFresh: boolean): void {
    const { settings, membership, tokens, authorizer } = this.#agent;
    const isFirst = !this.grant;
    const keys = keysWith(grant, isFresh, membership.keys(), settings.encrypt);
    const encryption = {
      keyring: keys.length > 0 ? new Keyring(keys) : undefined,
      verifyIncoming: settings.encryptVerifyIncoming ?? grant.verifyIncoming,
      verifyOutgoing: settings.encryptVerifyOutgoing ?? grant.verifyOutgoing,
    };
    membership.reconfigure(encryption, {
      configured: this.#introduction.joinAddresses(grant).map(parseJoinAddress),
      recent: grant.servers.map(parseJoinAddress),
    });
    this.#useCertificate(grant, isFresh);
    authorizer.useDefaults(grant.acl);
    this.#keep({ ...grant, keys });
    tokens.grant("agent", grant.agentToken);
    if (isFirst) membership.start();
  }

  #useCertificate({ pair, verifyServerHostname, roots }: Grant, isFresh: boolean): void {
    const { clock, random } = this.#agent.context;
    const ageMs = isFresh ? 0 : clock.wallNow() - Date.parse(parseCertificate(pair.cert).validFrom);
    this.#renewAt = clock.now() + renewalAgeMs(pair.cert, random) - ageMs;
    this.#agent.servers.tls!.useIssued(pair, verifyServerHostname, roots);
  }

  #keep(grant: Grant): void {
    this.grant = grant;
    this.#file?.commit([["grant", grant]]).catch((error: unknown) => {
      this.#agent.context.log.warn({ reason: messageOf(error) }, "cannot store what auto_config got");
    });
    this.changed.emit();
  }
}

function expiryOf({ pair }: Grant): string {
  return new Date(parseCertificate(pair.cert).validTo).toISOString();
}
