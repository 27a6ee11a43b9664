/** LZW as Go's compress/lzw writes it: 8-bit literals, codes of 9 to 12 bits, packed from the low bit up. */
import { TsagentError } from "../../runtime/errors.js";

const RESET = 256;
const END = 257;
const FIRST_ENTRY = 258;
const MIN_WIDTH = 9;
const TABLE_SIZE = 1 << 12;
/** Below this, a loop is quicker than a call into the runtime. */
const NATIVE_COPY_BYTES = 16;

const BYTES_PER_STEP = 32 * 1024;

/** Work that can be paused. It yields only at an LZW reset, because all calls share the tables, which are empty then. */
export type Steps = Generator<void, Buffer>;

export function atOnce(steps: Steps): Buffer {
  for (let step = steps.next(); ; step = steps.next()) if (step.done) return step.value;
}

export async function withPauses(steps: Steps, pause: () => Promise<void>): Promise<Buffer> {
  for (let step = steps.next(); ; step = steps.next()) {
    if (step.done) return step.value;
    await pause();
  }
}

// An entry is a run of earlier output.
const runStart = new Int32Array(TABLE_SIZE);
const runLength = new Uint16Array(TABLE_SIZE);

export function* inflate(input: Uint8Array, maxBytes: number): Steps {
  let output = Buffer.allocUnsafe(Math.min(maxBytes, input.length * 4));
  let written = 0;
  let bits = 0;
  let bitCount = 0;
  let width = MIN_WIDTH;
  let nextEntry = FIRST_ENTRY;
  let previousLength = 0;
  let yieldAt = BYTES_PER_STEP;

  for (let at = 0; at < input.length; at++) {
    bits |= input[at]! << bitCount;
    bitCount += 8;
    if (bitCount < width) continue;
    const code = bits & ((1 << width) - 1);
    bits >>>= width;
    bitCount -= width;

    if (code === END) return output.subarray(0, written);
    if (code === RESET) {
      width = MIN_WIDTH;
      nextEntry = FIRST_ENTRY;
      previousLength = 0;
      if (written < yieldAt) continue;
      yieldAt = written + BYTES_PER_STEP;
      yield;
      continue;
    }
    if (previousLength > 0 && nextEntry < TABLE_SIZE) {
      // The previous run and the byte after it, which is about to be written.
      runStart[nextEntry] = written - previousLength;
      runLength[nextEntry++] = previousLength + 1;
      if (nextEntry === 1 << width && nextEntry < TABLE_SIZE) width++;
    }
    if (code >= nextEntry) throw new TsagentError("MALFORMED", "compressed data uses an undefined code");

    const length = code < RESET ? 1 : runLength[code]!;
    if (written + length > output.length) output = grown(output, written + length, maxBytes);
    if (code < RESET) {
      output[written] = code;
    } else {
      const from = runStart[code]!;
      // A run's last byte may be the first that this copy writes, so the loop always takes it.
      let copied = length < NATIVE_COPY_BYTES ? 0 : length - 1;
      if (copied > 0) output.copyWithin(written, from, from + copied);
      for (; copied < length; copied++) output[written + copied] = output[from + copied]!;
    }
    written += length;
    previousLength = length;
  }
  throw new TsagentError("MALFORMED", "compressed data is cut short");
}

function grown(output: Buffer, neededBytes: number, maxBytes: number): Buffer<ArrayBuffer> {
  if (neededBytes > maxBytes) {
    throw new TsagentError("LIMIT_EXCEEDED", `compressed data expands to more than ${maxBytes} bytes`);
  }
  const larger = Buffer.allocUnsafe(Math.min(maxBytes, neededBytes * 2));
  output.copy(larger);
  return larger;
}

const SLOT_COUNT = 4 * TABLE_SIZE;
/** Open addressing. A slot holds an entry's prefix code (12 bits), last byte (8) and own code (12), or 0. */
const slots = new Int32Array(SLOT_COUNT);

export function* deflate(input: Uint8Array): Steps {
  const output = Buffer.allocUnsafe(Math.ceil(input.length * 1.51) + 8);
  let written = 0;
  let bits = 0;
  let bitCount = 0;
  let width = MIN_WIDTH;
  let nextEntry = FIRST_ENTRY;
  const write = (code: number): void => {
    bits |= code << bitCount;
    for (bitCount += width; bitCount >= 8; bitCount -= 8, bits >>>= 8) output[written++] = bits;
  };

  slots.fill(0);
  let prefix = input[0]!;
  let yieldAt = BYTES_PER_STEP;
  for (let at = 1; at < input.length; at++) {
    const key = (prefix << 8) | input[at]!;
    let slot = ((key >> 8) ^ (key << 6)) & (SLOT_COUNT - 1);
    let found = slots[slot]!;
    while (found !== 0 && found >>> 12 !== key) found = slots[(slot = (slot + 1) & (SLOT_COUNT - 1))]!;
    if (found !== 0) {
      prefix = found & (TABLE_SIZE - 1);
      continue;
    }
    write(prefix);
    prefix = input[at]!;
    if (nextEntry === 1 << width) width++;
    slots[slot] = (key << 12) | nextEntry++;
    if (nextEntry === TABLE_SIZE) {
      write(RESET);
      if (at >= yieldAt) {
        yieldAt = at + BYTES_PER_STEP;
        yield;
      }
      slots.fill(0);
      width = MIN_WIDTH;
      nextEntry = FIRST_ENTRY;
    }
  }
  if (input.length > 0) write(prefix);
  if (nextEntry === 1 << width) width++;
  write(END);
  if (bitCount > 0) output[written++] = bits;
  return output.subarray(0, written);
}
