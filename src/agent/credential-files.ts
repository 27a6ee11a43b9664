import type { TokenKind, Tokens } from "../acl/tokens.js";
import { UUID } from "../catalog/validate.js";
import type { TlsCredentials } from "../rpc/tls/credentials.js";
import type { TlsSettings } from "../rpc/tls/settings.js";
import type { Cancel } from "../runtime/clock.js";
import type { Context } from "../runtime/context.js";
import { TsagentError } from "../runtime/errors.js";
import { canBeReadAgain, onFileChange } from "../runtime/file-changes.js";
import { readKeyFile, readTokenFile, type SecretFile } from "../runtime/secrets.js";
import { explain } from "../runtime/setting-error.js";
import { Topic } from "../runtime/topic.js";
import type { Membership } from "./membership/membership.js";
import type { AgentOptions } from "./options.js";

export interface CredentialUsers {
  tokens: Tokens;
  tls: TlsCredentials | undefined;
  membership: Pick<Membership, "changeKeys">;
}

/** Reads the files of tokens, gossip keys and certificates again when they change. A bad file changes nothing. */
export class CredentialFiles {
  /** A file has changed and cannot be used. Each reason is given once. */
  readonly problems = new Topic<TsagentError>();
  readonly #context: Context;
  readonly #users: CredentialUsers;
  #following: Cancel[] = [];
  /** What the key file held when it was last read. */
  #fileKeys: string[];
  /** The keys that were configured some other way, which the file cannot take away. */
  readonly #otherKeys: string[];

  constructor(context: Context, users: CredentialUsers, { encrypt = [], encryptFile }: AgentOptions) {
    this.#context = context;
    this.#users = users;
    this.#fileKeys = encryptFile?.value ?? [];
    this.#otherKeys = encrypt.filter((key) => !this.#fileKeys.includes(key));
  }

  /** At the start, and after each reload. */
  configure({ acl, encryptFile }: AgentOptions): void {
    this.close();
    const { tokens, tls } = this.#users;
    for (const [kind, file] of Object.entries(acl?.tokenFiles ?? {})) {
      const replace = (token: string): void => tokens.replaceConfigured(kind as TokenKind, token);
      this.#following.push(this.followToken(`the ${kind} token`, file, replace));
    }
    if (encryptFile) {
      const { path } = encryptFile;
      this.#following.push(this.#follow("the gossip keys", [path], () => this.#readKeys(path), true));
    }
    if (tls) {
      const reload = (): void => tls.reload(tls.settings);
      this.#following.push(this.followCertificates("the TLS certificates", tls.settings, reload));
    }
  }

  followToken(what: string, file: SecretFile<string>, replace: (token: string) => void): Cancel {
    let current = file.value;
    const read = (): void => {
      const token = readTokenFile(file.path);
      if (token === current) return;
      // Consul's tokens are UUIDs, so the start of one is the work of a writer that has stalled.
      if (token.length < current.length && UUID.test(token + current.slice(token.length)))
        throw new Error("the file holds only the start of a token");
      current = token;
      replace(token);
      this.#context.log.info({}, `read ${what} from its file`);
    };
    return this.#follow(what, [file.path], read, true);
  }

  followCertificates(what: string, files: TlsSettings, reload: () => unknown): Cancel {
    const paths = [files.caFile, files.caPath, files.certFile, files.keyFile];
    return this.#follow(
      what,
      paths.filter((path) => path !== undefined),
      reload,
      false,
    );
  }

  close(): void {
    for (const cancel of this.#following) cancel();
    this.#following = [];
  }

  /** `readNow` is for what a front end read, perhaps long ago: the library starts each new worker with those values. */
  #follow(what: string, paths: string[], read: () => unknown, readNow: boolean): Cancel {
    if (paths.length === 0 || !paths.every(canBeReadAgain)) return () => {};
    let lastReason: string | undefined;
    let isCurrent = true;
    const attempt = async (): Promise<void> => {
      isCurrent = true;
      try {
        await read();
        lastReason = undefined;
      } catch (error) {
        isCurrent = false;
        const reason = explain(error, this.#context.nameSetting);
        if (reason !== lastReason) this.#report(what, reason);
        lastReason = reason;
      }
    };
    if (readNow) void attempt();
    return onFileChange(
      this.#context.clock,
      () => paths,
      () => void attempt(),
      () => !isCurrent,
    );
  }

  #report(what: string, reason: string): void {
    this.#context.log.warn({ reason }, `keeping ${what} in use`);
    this.problems.emit(new TsagentError("INVALID_CONFIG", `keeping ${what} in use: ${reason}`));
  }

  /**
   * Applies only the difference, so that keys which `consul keyring` installed stay and keys which it retired do not
   * come back. The primary stays too: sending with a key that the pool has yet to install would cut us off.
   */
  async #readKeys(path: string): Promise<void> {
    const keys = readKeyFile(path);
    const install = keys.filter((key) => !this.#fileKeys.includes(key));
    const remove = this.#fileKeys.filter((key) => !keys.includes(key) && !this.#otherKeys.includes(key));
    if (install.length + remove.length === 0) return;
    await this.#users.membership.changeKeys({ install, remove });
    this.#fileKeys = keys;
    this.#context.log.info({}, "read the gossip keys from their file");
  }
}
