// The other half of heap.ts, preloaded into the process that is measured.
const { renameSync, writeFileSync } = require("node:fs");
const { join } = require("node:path");

process.on("SIGUSR2", () => {
  // Twice, because the first pass only finds the buffers that the second frees.
  globalThis.gc();
  globalThis.gc();
  const heap = { ...process.memoryUsage(), handles: process.getActiveResourcesInfo().length };
  const path = join(process.env.HEAP_PROBE_FOLDER, String(process.pid));
  writeFileSync(`${path}.part`, JSON.stringify(heap));
  renameSync(`${path}.part`, path);
});
