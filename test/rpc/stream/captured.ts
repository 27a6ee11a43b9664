import { readFileSync } from "node:fs";

/** What Consul 1.16.4 streamed, as capture.ts recorded it. */
export const CAPTURED = JSON.parse(
  readFileSync(new URL("../../fixtures/stream-1.16.4.json", import.meta.url), "utf8"),
);

export const framesOf = (step): Buffer[] => step.frames.map((frame) => Buffer.from(frame, "base64"));
