import type { ConnectionOptions, SecureContext, SecureContextOptions } from "node:tls";
import type { Context } from "../../runtime/context.js";
import { messageOf, TsagentError } from "../../runtime/errors.js";
import { explain, phrase, setting } from "../../runtime/setting-error.js";
import { Topic } from "../../runtime/topic.js";
import { waitFor } from "../../runtime/wait.js";
import type { Server } from "../caller.js";
import type { Securer } from "../link.js";
import { invalidTls, type KeyPair, readTlsFiles, type TlsFiles } from "./files.js";
import { checkServerName, explainRefusal, validityFault } from "./refusals.js";
import type { TlsSettings } from "./settings.js";
import { systemAuthorities } from "./system-trust.js";

export interface TlsIdentity {
  readonly datacenter: string;
  readonly domain: string;
  readonly node: string;
  /** What checks accept in a certificate in place of the node's name. */
  readonly checkServerName?: string;
}

/** What the servers gave us. */
export interface Issued {
  readonly pair: KeyPair;
  /** The PEM roots of the CA that signs such certificates. */
  readonly authorities: readonly string[];
}

/** Whom we trust and who we are, from files that may be replaced at any time and from auto_encrypt. */
export class TlsCredentials {
  /** Connections that were made before should give way to new ones. */
  readonly changed = new Topic();
  readonly identity: TlsIdentity;
  readonly #context: Context;
  readonly #issuing = new Topic();
  #settings: TlsSettings;
  #files: TlsFiles;
  #issued: Issued | undefined;
  #issueProblem: TsagentError | undefined;
  #serversWantHostname = false;
  #secureContext: SecureContext | undefined;

  /** Throws INVALID_CONFIG. */
  constructor(context: Context, settings: TlsSettings, identity: TlsIdentity) {
    this.#context = context;
    this.identity = identity;
    this.#settings = settings;
    this.#files = readChecked(settings);
    this.#warnIfInvalid();
  }

  get settings(): TlsSettings {
    return this.#settings;
  }

  /** The PEM certificate that we present. */
  get certificate(): string | undefined {
    return this.#pair?.cert;
  }

  get issued(): Issued | undefined {
    return this.#issued;
  }

  get verifiesServerName(): boolean {
    return (this.#settings.verifyServerHostname ?? requiresTls(this.#settings)) || this.#serversWantHostname;
  }

  get awaitsCertificate(): boolean {
    return this.#settings.autoEncrypt !== undefined && !this.#issued;
  }

  /** Throws INVALID_CONFIG, and then nothing has changed. */
  reload(settings: TlsSettings): void {
    if (!settings.autoEncrypt !== !this.#settings.autoEncrypt) {
      throw invalidTls(phrase`turning ${setting("auto_encrypt")} on or off needs a restart`);
    }
    const files = readChecked(settings);
    const same = JSON.stringify([settings, files]) === JSON.stringify([this.#settings, this.#files]);
    if (same) return;
    this.#settings = settings;
    this.#files = files;
    this.#context.log.info({}, "reloaded the TLS certificates");
    this.#warnIfInvalid();
    this.#announce();
  }

  /** Undefined means plaintext: only if we have no CA, or if `verifyOutgoing` is false and the server offers no TLS. */
  securerFor(server: Server): Securer | undefined {
    const offered = server.useTls && this.#files.authorities.length > 0;
    return offered || requiresTls(this.#settings) ? this.#securer(false, server) : undefined;
  }

  /** For asking for a certificate. The server is verified as always. */
  anonymousSecurer(): Securer {
    return this.#securer(true);
  }

  /** For checks that present our certificate and trust our CA, or the system's if we have none. */
  forChecks(): ConnectionOptions {
    const { node, checkServerName = node } = this.identity;
    return { secureContext: this.#currentContext(), servername: checkServerName };
  }

  /** For the servers' HTTPS API, which has either their own certificate or one for the name that we dial. */
  forServersApi(): ConnectionOptions {
    const { checkServerIdentity } = process.getBuiltinModule("node:tls");
    return {
      secureContext: this.#currentContext(),
      checkServerIdentity: (host, certificate) =>
        checkServerIdentity(this.#serverName, certificate) && checkServerIdentity(host, certificate),
    };
  }

  /** From auto_encrypt or auto_config. Servers that verify each other's names ask us to do the same. */
  useIssued(pair: KeyPair, verifyServerHostname: boolean, authorities: string[] = []): void {
    this.#issued = { pair, authorities };
    this.#serversWantHostname ||= verifyServerHostname;
    this.#announce();
    this.#issuing.emit();
  }

  issueFailed(cause: TsagentError): void {
    const message = `auto_encrypt has no certificate yet: ${cause.message}`;
    this.#issueProblem = new TsagentError("TLS_FAILED", message, { cause });
    this.#issuing.emit();
  }

  /** The last failure no longer counts, so calls wait for the next attempt. */
  issueRetried(): void {
    this.#issueProblem = undefined;
  }

  /** Waits for auto_encrypt's first attempt. After a failed one it throws the reason at once. */
  async certificateIssued(signal?: AbortSignal): Promise<void> {
    if (!this.#issued && !this.#issueProblem) await waitFor((resolve) => this.#issuing.on(resolve), signal);
    if (!this.#issued) throw this.#issueProblem!;
  }

  get #serverName(): string {
    const { datacenter, domain } = this.identity;
    return `server.${datacenter}.${domain.replace(/\.$/, "")}`;
  }

  get #pair(): KeyPair | undefined {
    return this.#issued?.pair ?? this.#files.pair;
  }

  #announce(): void {
    this.#secureContext = undefined;
    this.changed.emit();
  }

  #warnIfInvalid(): void {
    const { clock, log } = this.#context;
    const fault = this.#files.pair && validityFault(this.#files.pair.cert, clock.wallNow());
    if (fault) log.warn({ file: this.#settings.certFile }, `our TLS certificate ${fault}`);
  }

  #currentContext(): SecureContext {
    const { authorities } = this.#files;
    // Only a check or a login over HTTPS gets here without a CA: RPC is never verified against the system's.
    this.#secureContext ??= buildSecureContext(
      this.#settings,
      authorities.length > 0 ? authorities : systemAuthorities(),
      this.#pair,
    );
    return this.#secureContext;
  }

  #securer(anonymous: boolean, server?: Server): Securer {
    const serverName = this.#serverName;
    const verifyName = this.verifiesServerName;
    const ownCert = anonymous ? undefined : this.certificate;
    const options: ConnectionOptions = {
      secureContext: anonymous
        ? buildSecureContext(this.#settings, this.#files.authorities)
        : this.#currentContext(),
      servername: serverName,
      // Stated, so that NODE_TLS_REJECT_UNAUTHORIZED in the host application cannot turn it off.
      rejectUnauthorized: true,
      checkServerIdentity: (_host, certificate) =>
        verifyName ? checkServerName(serverName, certificate) : undefined,
    };
    return {
      anonymous,
      wrap: (socket) => process.getBuiltinModule("node:tls").connect({ ...options, socket }),
      explain: (error, afterHandshake) => {
        const refusal = explainRefusal(error, {
          ownCert,
          sentOurs: afterHandshake && !anonymous,
          mayLackTls: server?.useTls === false && !this.#settings.autoEncrypt,
          wallNow: this.#context.clock.wallNow(),
        });
        // Settings get their front end's names now, because calls, watches and sync states quote this as plain text.
        return new TsagentError(refusal.code, explain(refusal, this.#context.nameSetting), { cause: error });
      },
    };
  }
}

/** A CA is enough, unlike in Consul, where a gossip tag that any member can forge then decides. */
function requiresTls(settings: TlsSettings): boolean {
  const { caFile, caPath, verifyOutgoing, verifyServerHostname, autoEncrypt } = settings;
  return Boolean((verifyOutgoing ?? (caFile || caPath)) || verifyServerHostname || autoEncrypt);
}

function readChecked(settings: TlsSettings): TlsFiles {
  const files = readTlsFiles(settings);
  if (requiresTls(settings) && files.authorities.length === 0) {
    const cause = settings.autoEncrypt
      ? setting("auto_encrypt")
      : phrase`${setting("verify_outgoing")} or ${setting("verify_server_hostname")}`;
    const authority = phrase`${setting("ca_file")} or ${setting("ca_path")}`;
    throw invalidTls(phrase`${cause} needs ${authority}: servers are verified against that CA alone`);
  }
  try {
    if (files.pair) buildSecureContext(settings, [], files.pair);
  } catch (error) {
    throw invalidTls(phrase`cannot use ${setting("cert_file")} ${settings.certFile!}: ${messageOf(error)}`);
  }
  return files;
}

function buildSecureContext(
  { minVersion, ciphers }: TlsSettings,
  authorities: string[],
  pair?: KeyPair,
): SecureContext {
  const options: SecureContextOptions & { allowPartialTrustChain: boolean } = {
    ...pair,
    ca: authorities,
    minVersion: minVersion ?? "TLSv1.2",
    ciphers,
    // As in Go, a configured intermediate is trusted without its root.
    allowPartialTrustChain: true,
  };
  return process.getBuiltinModule("node:tls").createSecureContext(options);
}
