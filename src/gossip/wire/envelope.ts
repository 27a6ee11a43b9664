import { TsagentError } from "../../runtime/errors.js";
import type { Keyring } from "./keyring.js";
import { malformed } from "./message-set.js";
import { ENCRYPTED, LABELLED } from "./messages.js";

export interface EnvelopeOptions {
  keyring?: Keyring;
  /** False accepts plaintext too. With `verifyOutgoing`, it lets a live pool turn encryption on. Default true. */
  verifyIncoming?: boolean;
  /** False sends plaintext. Default true. */
  verifyOutgoing?: boolean;
  /** Keeps pools on one network apart. Consul uses none. */
  label?: string;
}

/** Version, nonce and tag. */
const SEAL_BYTES = 29;
/** Type and length. */
export const ENCRYPTED_HEAD_BYTES = 5;

/** The two outer layers of everything sent and received: the label and the encryption. */
export class Envelope {
  readonly keyring: Keyring | undefined;
  readonly #sealer: Keyring | undefined;
  readonly #acceptsPlaintext: boolean;
  readonly #label: Buffer;
  readonly #labelHead: Buffer;

  constructor({ keyring, verifyIncoming = true, verifyOutgoing = true, label = "" }: EnvelopeOptions = {}) {
    this.keyring = keyring;
    this.#sealer = verifyOutgoing ? keyring : undefined;
    this.#acceptsPlaintext = !keyring || !verifyIncoming;
    this.#label = Buffer.from(label);
    this.#labelHead = Buffer.from(label ? [LABELLED, this.#label.length, ...this.#label] : []);
  }

  get packetOverheadBytes(): number {
    return this.#labelHead.length + (this.#sealer ? SEAL_BYTES : 0);
  }

  sealPacket(plain: Buffer): Buffer {
    return this.addLabel(this.#sealer?.seal(plain, this.#label) ?? plain);
  }

  openPacket(packet: Buffer): Buffer {
    const body = this.removeLabel(packet);
    const plain = this.keyring?.open(body, this.#label);
    if (plain) return plain;
    if (this.#acceptsPlaintext) return body;
    throw keyMismatch("none of our gossip keys decrypts the packet");
  }

  sealFrame(plain: Buffer, key?: Buffer): Buffer {
    if (!this.#sealer) return plain;
    const head = Buffer.alloc(ENCRYPTED_HEAD_BYTES, ENCRYPTED);
    head.writeUInt32BE(plain.length + SEAL_BYTES, 1);
    return Buffer.concat([head, this.#sealer.seal(plain, Buffer.concat([head, this.#label]), key)]);
  }

  openFrame(frame: Buffer): Buffer {
    if (frame[0] !== ENCRYPTED) {
      if (this.#acceptsPlaintext) return frame;
      throw keyMismatch("we have a gossip key and the peer does not encrypt");
    }
    if (!this.keyring) throw keyMismatch("the peer encrypts its gossip and we have no key");
    const associated = Buffer.concat([frame.subarray(0, ENCRYPTED_HEAD_BYTES), this.#label]);
    const plain = this.keyring.open(frame.subarray(ENCRYPTED_HEAD_BYTES), associated);
    if (!plain) throw keyMismatch("the peer uses a gossip key that we do not have");
    return plain;
  }

  /** Every datagram has the label. On TCP only the side that dials sends it. */
  addLabel(bytes: Buffer): Buffer {
    return this.#labelHead.length === 0 ? bytes : Buffer.concat([this.#labelHead, bytes]);
  }

  removeLabel(bytes: Buffer): Buffer {
    const headBytes = bytes[0] === LABELLED ? 2 + (bytes[1] ?? 0) : 0;
    if (headBytes === 0 && this.#labelHead.length === 0) return bytes;
    if (!this.#labelHead.equals(bytes.subarray(0, headBytes))) throw malformed("the label is another pool's");
    return bytes.subarray(headBytes);
  }
}

export function keyMismatch(why: string): TsagentError {
  return new TsagentError("KEY_MISMATCH", `key mismatch: ${why}`);
}
