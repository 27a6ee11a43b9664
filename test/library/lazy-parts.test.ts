import { expect, test } from "vitest";
import { built } from "./built.js";

test.each([
  { part: "index-router.js", mark: "call_retries_refused", absentFrom: ["index.js", "engine.js"] },
  { part: "index-metrics.js", mark: "tsagent_build_info", absentFrom: ["index.js", "engine.js"] },
  { part: "index-resolver.js", mark: "nsswitch.conf", absentFrom: ["index.js"] },
  ...["gzipSync", "a snapshot request", "autopilot", "in URL and payload", "X-Consul-Index"].map((mark) => ({
    part: "engine-with-listeners.js",
    mark,
    absentFrom: ["index.js", "engine.js"],
  })),
  ...["logged in again", "AutoConfig.InitialConfiguration", "tag_key", "it printed no address"].map(
    (mark) => ({
      part: "engine-with-listeners.js",
      mark,
      absentFrom: ["index.js", "engine.js"],
    }),
  ),
  { part: "aws.js", mark: "AWS4-HMAC", absentFrom: ["index.js", "engine.js", "engine-with-listeners.js"] },
  {
    part: "template.lazy.cjs",
    mark: "LiquidError",
    absentFrom: ["index.js", "engine.js", "engine-with-listeners.js"],
  },
  { part: "grpc.js", mark: "@grpc/grpc-js", absentFrom: ["index.js", "engine.js"] },
])("an application that does not use $part loads none of it", ({ part, mark, absentFrom }) => {
  expect(built(part).includes(mark), `${mark} marks such code`).toBe(true);
  for (const file of absentFrom) expect(built(file).includes(mark), file).toBe(false);
});
