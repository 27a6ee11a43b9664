import type { Cancel, Clock } from "../runtime/clock.js";
import { messageOf, TsagentError } from "../runtime/errors.js";
import { canBeReadAgain, onFileChange } from "../runtime/file-changes.js";
import { readTokenFile } from "../runtime/secrets.js";

/** The credential that the platform gave this container: a JWT, or a file in which it keeps one fresh. */
export class Jwt {
  readonly #clock: Clock;
  readonly #file: string | undefined;
  /** What messages call the setting. They never show the path, where people do put the JWT itself. */
  readonly #settingName: string;
  #value: string | undefined;

  constructor(clock: Clock, { value, file }: { value?: string; file?: string }, settingName: string) {
    this.#clock = clock;
    this.#value = value;
    this.#file = value ? undefined : file;
    this.#settingName = settingName;
  }

  /** Calls `send` with the JWT as it is now. No error that comes out holds the JWT. */
  async present<Reply>(send: (jwt: string) => Promise<Reply>): Promise<Reply> {
    const jwt = this.#read();
    try {
      return await send(jwt);
    } catch (error) {
      const code = error instanceof TsagentError ? error.code : "INTERNAL";
      const isVerdict = code === "SERVER_ERROR" || code === "PERMISSION_DENIED";
      const message = messageOf(error).replaceAll(jwt, "[the JWT]");
      throw new TsagentError(code, message + (isVerdict ? this.#expiryNote(jwt) : ""));
    }
  }

  onChange(changed: () => void): Cancel {
    const file = this.#file;
    return file && canBeReadAgain(file) ? onFileChange(this.#clock, () => [file], changed) : () => {};
  }

  #read(): string {
    if (!this.#file || (this.#value && !canBeReadAgain(this.#file))) return this.#value!;
    try {
      return (this.#value = readTokenFile(this.#file));
    } catch (error) {
      throw new TsagentError("INVALID_CONFIG", `${this.#settingName}: ${messageOf(error)}`);
    }
  }

  /** The servers say that a JWT has expired, but not when, which tells a stuck file from a wrong clock. */
  #expiryNote(jwt: string): string {
    try {
      const { exp } = JSON.parse(Buffer.from(jwt.split(".")[1]!, "base64url").toString()) as { exp: number };
      const hasExpired = exp * 1000 < this.#clock.wallNow();
      return hasExpired ? ` (the JWT expired on ${new Date(exp * 1000).toISOString()})` : "";
    } catch {
      return " (it is not a JWT)";
    }
  }
}
