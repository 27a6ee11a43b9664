/** Keeps the last `maxBytes` of a stream, where a program's verdict usually stands. */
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
    if (this.totalBytes > this.maxBytes) while (start < 3 && this.#kept[start]! >> 6 === 0b10) start++;
    return this.#kept.toString("utf8", start);
  }
}
