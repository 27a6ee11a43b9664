import { readFileSync } from "node:fs";
import * as lzw from "../../src/gossip/wire/lzw.js";
import * as wire from "../../src/gossip/wire/messages.js";

/** Packets captured from real Consul, Serf and Nomad, each with what it holds. */
export const captures = JSON.parse(
  readFileSync(new URL("../fixtures/gossip-vectors.json", import.meta.url), "utf8"),
);

export const capturesOver = (transport: "udp" | "tcp") =>
  captures.vectors
    .filter((vector) => vector.transport === transport)
    .map((vector) => ({ ...vector, bytes: Buffer.from(vector.hex, "hex") }));

export const noPause = async () => {};

export function rethrow(error: unknown): never {
  throw error;
}

export const deflate = (bytes: Uint8Array) => lzw.atOnce(lzw.deflate(bytes));
export const inflate = (bytes: Uint8Array, maxBytes: number) => lzw.atOnce(lzw.inflate(bytes, maxBytes));
export const compress = (bytes: Buffer) => lzw.atOnce(wire.compress(bytes));
export const decompress = (bytes: Buffer, maxBytes: number) => lzw.atOnce(wire.decompress(bytes, maxBytes));
