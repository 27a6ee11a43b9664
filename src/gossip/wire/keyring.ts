import { gcm } from "@noble/ciphers/aes.js";
import type { CipherGCMTypes } from "node:crypto";
import { TsagentError } from "../../runtime/errors.js";
import { MAX_KEYS } from "../limits.js";

const VERSION = 1;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
/** Above this, JavaScript AES would hold up the event loop for long enough to matter, so OpenSSL takes over. */
const NATIVE_ABOVE_BYTES = 2_048;

const crypto = process.getBuiltinModule("node:crypto");

/** The gossip keys. We send with the first, the primary, and accept any. */
export class Keyring {
  #keys: Buffer[] = [];

  /** `keys` are base64, the primary first. */
  constructor(keys: readonly string[]) {
    for (const key of keys) {
      if (!/^[A-Za-z0-9+/]+={0,2}$/.test(key))
        throw refusal("a gossip key is not base64; make one with `consul keygen`");
      this.install(Buffer.from(key, "base64"));
    }
  }

  get keys(): readonly Buffer[] {
    return this.#keys;
  }

  toBase64(): string[] {
    return this.#keys.map((key) => key.toString("base64"));
  }

  install(key: Buffer): void {
    if (![16, 24, 32].includes(key.length)) {
      throw refusal(`a gossip key must be 16, 24 or 32 bytes long, not ${key.length}`);
    }
    if (this.#keys.some((held) => held.equals(key))) return;
    if (this.#keys.length >= MAX_KEYS) throw refusal(`the keyring is full, at ${MAX_KEYS} keys`);
    this.#keys = [...this.#keys, Buffer.from(key)];
  }

  use(key: Buffer): void {
    const primary = this.#keys.find((held) => held.equals(key));
    if (!primary) throw refusal("that key is not installed");
    this.#keys = [primary, ...this.#keys.filter((held) => held !== primary)];
  }

  remove(key: Buffer): void {
    if (this.#keys[0]?.equals(key)) throw refusal("the primary key cannot be removed");
    this.#keys = this.#keys.filter((held) => !held.equals(key));
  }

  seal(plain: Buffer, associated: Buffer, key = this.#keys[0]!): Buffer {
    const head = crypto.randomFillSync(Buffer.allocUnsafe(1 + NONCE_BYTES));
    head[0] = VERSION;
    const nonce = head.subarray(1);
    if (plain.length <= NATIVE_ABOVE_BYTES) {
      return Buffer.concat([head, gcm(key, nonce, associated).encrypt(plain)]);
    }
    const cipher = crypto.createCipheriv(algorithmFor(key), key, nonce).setAAD(associated);
    return Buffer.concat([head, cipher.update(plain), cipher.final(), cipher.getAuthTag()]);
  }

  /** Undefined if no key fits. */
  open(sealed: Buffer, associated: Buffer): Buffer | undefined {
    if (sealed[0] !== VERSION || sealed.length < 1 + NONCE_BYTES + TAG_BYTES) return undefined;
    for (const key of this.#keys) {
      try {
        return decrypt(
          key,
          sealed.subarray(1, 1 + NONCE_BYTES),
          sealed.subarray(1 + NONCE_BYTES),
          associated,
        );
      } catch {
        // Both ciphers report a wrong key by throwing.
      }
    }
    return undefined;
  }
}

function decrypt(key: Buffer, nonce: Buffer, body: Buffer, associated: Buffer): Buffer {
  if (body.length <= NATIVE_ABOVE_BYTES) return Buffer.from(gcm(key, nonce, associated).decrypt(body));
  const cipher = crypto.createDecipheriv(algorithmFor(key), key, nonce);
  cipher.setAAD(associated).setAuthTag(body.subarray(-TAG_BYTES));
  const plain = cipher.update(body.subarray(0, -TAG_BYTES));
  cipher.final();
  return plain;
}

function algorithmFor(key: Buffer): CipherGCMTypes {
  return `aes-${key.length * 8}-gcm` as CipherGCMTypes;
}

function refusal(why: string): TsagentError {
  return new TsagentError("INVALID_ARGUMENT", why);
}
