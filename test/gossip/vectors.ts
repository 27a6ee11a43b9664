import { readFileSync } from "node:fs";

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
