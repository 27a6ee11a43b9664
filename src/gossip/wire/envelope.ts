import { TsagentError } from "../../runtime/errors.js";
import type { Keyring } from "./keyring.js";
import { ENCRYPTED } from "./messages.js";

export interface EnvelopeOptions {
  keyring?: Keyring;
  /** False accepts plaintext too. With `verifyOutgoing`, it lets a live pool turn encryption on. Default true. */
  verifyIncoming?: boolean;
  /** False sends plaintext. Default true. */
  verifyOutgoing?: boolean;
}

/** Version, nonce and tag. */
const SEAL_BYTES = 29;
/** Type and length. */
export const ENCRYPTED_HEAD_BYTES = 5;

/** A datagram has no associated data. memberlist would use its label, which Consul leaves empty. */
const NO_LABEL = Buffer.alloc(0);

/** The outer layer of everything sent and received: the encryption. */
export class Envelope {
  keyring: Keyring | undefined;
  #sealer: Keyring | undefined;
  #acceptsPlaintext = true;

  constructor(options: EnvelopeOptions = {}) {
    this.configure(options);
  }

  configure({ keyring, verifyIncoming = true, verifyOutgoing = true }: EnvelopeOptions): void {
    this.keyring = keyring;
    this.#sealer = verifyOutgoing ? keyring : undefined;
    this.#acceptsPlaintext = !keyring || !verifyIncoming;
  }

  get packetOverheadBytes(): number {
    return this.#sealer ? SEAL_BYTES : 0;
  }

  sealPacket(plain: Buffer): Buffer {
    return this.#sealer?.seal(plain, NO_LABEL) ?? plain;
  }

  openPacket(packet: Buffer): Buffer {
    const plain = this.keyring?.open(packet, NO_LABEL);
    if (plain) return plain;
    if (this.#acceptsPlaintext) return packet;
    throw keyMismatch("none of our gossip keys decrypts the packet");
  }

  sealFrame(plain: Buffer, key?: Buffer): Buffer {
    if (!this.#sealer) return plain;
    const head = Buffer.alloc(ENCRYPTED_HEAD_BYTES, ENCRYPTED);
    head.writeUInt32BE(plain.length + SEAL_BYTES, 1);
    return Buffer.concat([head, this.#sealer.seal(plain, head, key)]);
  }

  openFrame(frame: Buffer): Buffer {
    if (frame[0] !== ENCRYPTED) {
      if (this.#acceptsPlaintext) return frame;
      throw keyMismatch("we have a gossip key and the peer does not encrypt");
    }
    if (!this.keyring) throw keyMismatch("the peer encrypts its gossip and we have no key");
    const associated = frame.subarray(0, ENCRYPTED_HEAD_BYTES);
    const plain = this.keyring.open(frame.subarray(ENCRYPTED_HEAD_BYTES), associated);
    if (!plain) throw keyMismatch("the peer uses a gossip key that we do not have");
    return plain;
  }
}

export function keyMismatch(why: string): TsagentError {
  return new TsagentError("KEY_MISMATCH", `key mismatch: ${why}`);
}
