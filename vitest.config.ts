import { defineConfig } from "vitest/config";

const MINUTE_MS = 60_000;

const shared = { setupFiles: ["test/support/setup.ts"], hookTimeout: 2 * MINUTE_MS };
// These tests mostly wait on protocol timers, so many can run at once.
const withConsul = { ...shared, globalSetup: ["test/support/consul-first.ts"], maxConcurrency: 8 };

export default defineConfig({
  test: {
    globalSetup: ["test/support/build-first.ts"],
    maxWorkers: 3,
    projects: [
      {
        test: {
          ...shared,
          name: "unit",
          include: ["test/**/*.test.ts"],
          exclude: ["test/interop/**", "test/faults/**"],
          testTimeout: process.env.FUZZ_RUNS ? 60 * MINUTE_MS : MINUTE_MS,
        },
      },
      {
        test: {
          ...withConsul,
          name: "interop",
          include: ["test/interop/**/*.test.ts"],
          testTimeout: 2 * MINUTE_MS,
        },
      },
      {
        test: {
          ...withConsul,
          name: "faults",
          include: ["test/faults/**/*.test.ts"],
          testTimeout: 8 * MINUTE_MS,
        },
      },
    ],
  },
});
