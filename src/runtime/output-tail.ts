/** Keeps the last `maxBytes` of a stream, where a program usually prints its result or its error. */
export class OutputTail {
  totalBytes = 0;
  readonly maxBytes: number;
  #kept: Buffer = Buffer.alloc(0);

  constructor(maxBytes: number) {
    this.maxBytes = maxBytes;
  }

  add(chunk: Buffer): void {
    this.totalBytes += chunk.length;
    const joined = chunk.length >= this.maxBytes ? chunk : Buffer.concat([this.#kept, chunk]);
    this.#kept = joined.subarray(Math.max(0, joined.length - this.maxBytes));
  }

  text(): string {
    let start = 0;
    // The cut may have fallen inside a character, of which up to three bytes remain.
    const wasCut = this.totalBytes > this.maxBytes;
    while (wasCut && start < 3 && isContinuationByte(this.#kept[start]!)) start++;
    return this.#kept.toString("utf8", start);
  }
}

function isContinuationByte(byte: number): boolean {
  return byte >> 6 === 0b10;
}
