import { expect, test } from "vitest";
import { flushLineWriters, LineWriter, MAX_WAITING_BYTES } from "../../src/cli/line-writer.js";
import { eventually } from "../support/eventually.js";

/** A destination that takes 1,000 bytes at a time, or fails with `errno` while that is set. */
function destination(errno?: string) {
  const state = { errno, text: "", dropped: 0, reports: [] as number[] };
  const writer = new LineWriter((bytes) => {
    if (state.errno) throw Object.assign(new Error(state.errno), { code: state.errno });
    state.text += bytes.subarray(0, 1_000);
    return Math.min(bytes.length, 1_000);
  });
  writer.dropped.on((lines) => (state.dropped += lines));
  writer.recovered.on((lines) => state.reports.push(lines));
  return { state, writer };
}

test("a stalled reader later gets the first lines, whole and in order, and the rest are counted", async () => {
  const { state, writer } = destination("EAGAIN");
  const lines = Array.from({ length: 2_000 }, (_, index) => `${String(index).padEnd(1_023)}\n`);
  for (const line of lines) writer.write(line);
  const kept = 1 + MAX_WAITING_BYTES / 1_024;
  expect(state.dropped).toBe(lines.length - kept);
  expect(await flushLineWriters()).toBe(false);

  state.errno = undefined;
  await eventually(() => expect(state.reports).toEqual([lines.length - kept]));
  expect(state.text === lines.slice(0, kept).join("")).toBe(true);
});

test("lines that a full disk refuses are counted, and reported once it takes one again", async () => {
  const { state, writer } = destination("ENOSPC");
  for (const line of ["a\n", "b\n", "c\n"]) writer.write(line);
  await flushLineWriters();
  state.errno = undefined;
  writer.write("d\n");
  await flushLineWriters();
  expect(state).toMatchObject({ text: "d\n", dropped: 3, reports: [3] });
});
