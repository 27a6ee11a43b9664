import { ipToBytes } from "../../runtime/address.js";
import type { Query } from "./query.js";
import { type DnsRecord, HEADER_BYTES, Type } from "./records.js";

const CLASS_IN = 1;
const SRV_PRIORITY = 1;
const POINTER = 0xc000;
/** A pointer has 14 bits. */
const MAX_POINTER_OFFSET = 0x3fff;
const MAX_STRING_BYTES = 255;
/** Longer texts are cut, which gives every record a known greatest size. */
const MAX_TEXT_BYTES = 2048;
/** The room that the buffer must have beyond any place where a record starts. */
export const MAX_RECORD_BYTES = MAX_TEXT_BYTES + 512;

/** Appends records to a copy of a query's header and question, compressing names as RFC 1035 4.1.4 allows. */
export class RecordWriter {
  length: number;
  readonly #bytes: Buffer;
  readonly #query: Query;
  readonly #compress: boolean;
  readonly #offsets = new Map<string, number>();
  /** The keys of `#offsets` in the order of their offsets, for `rewind`. */
  readonly #suffixes: string[] = [];

  constructor(bytes: Buffer, query: Query, compress: boolean) {
    this.#bytes = bytes;
    this.#query = query;
    this.#compress = compress;
    this.length = query.packet.copy(bytes, 0, 0, query.questionEnd);
    let offset = HEADER_BYTES;
    let suffix = query.name;
    for (const label of query.labels) {
      this.#offsets.set(suffix, offset);
      offset += bytes[offset]! + 1;
      suffix = suffix.slice(label.length + 1);
    }
  }

  /** Takes back what was written after `length`. */
  rewind(length: number): void {
    this.length = length;
    while (this.#suffixes.length > 0 && this.#offsets.get(this.#suffixes.at(-1)!)! >= length)
      this.#offsets.delete(this.#suffixes.pop()!);
  }

  record(record: DnsRecord): void {
    const bytes = this.#bytes;
    this.#name(record.name, this.#compress);
    this.#uint16(record.type);
    this.#uint16(CLASS_IN);
    this.#uint32(record.ttl);
    const dataStart = (this.length += 2);
    switch (record.type) {
      case Type.A:
        for (const octet of record.ip.split(".")) bytes[this.length++] = Number(octet);
        break;
      case Type.AAAA:
        this.length += ipToBytes(record.ip).copy(bytes, this.length);
        break;
      case Type.SRV:
        this.#uint16(SRV_PRIORITY);
        this.#uint16(record.weight);
        this.#uint16(record.port);
        // RFC 2782 forbids compressing the target.
        this.#name(record.target, false);
        break;
      case Type.TXT:
        this.#text(record.text);
        break;
      case Type.SOA:
        this.#name(record.primary, this.#compress);
        this.#name(record.mailbox, this.#compress);
        for (const number of record.numbers) this.#uint32(number);
        break;
      default:
        this.#name(record.target, this.#compress);
    }
    bytes.writeUInt16BE(this.length - dataStart, dataStart - 2);
  }

  #name(name: string, compress: boolean): void {
    const bytes = this.#bytes;
    if (!compress && name === this.#query.name) {
      // Its labels may hold any byte, so they are copied, not encoded again.
      this.length += bytes.copy(bytes, this.length, HEADER_BYTES, this.#query.questionEnd - 4);
      return;
    }
    for (let suffix = name; suffix !== "";) {
      const earlier = this.#offsets.get(suffix);
      if (earlier !== undefined && compress) return this.#uint16(POINTER | earlier);
      if (earlier === undefined && this.length <= MAX_POINTER_OFFSET) {
        this.#offsets.set(suffix, this.length);
        this.#suffixes.push(suffix);
      }
      const dot = suffix.indexOf(".");
      const labelBytes = bytes.write(dot < 0 ? suffix : suffix.slice(0, dot), this.length + 1);
      bytes[this.length] = labelBytes;
      this.length += labelBytes + 1;
      suffix = dot < 0 ? "" : suffix.slice(dot + 1);
    }
    bytes[this.length++] = 0;
  }

  #text(text: string): void {
    let rest = Buffer.from(text).subarray(0, MAX_TEXT_BYTES);
    do {
      const count = rest.copy(this.#bytes, this.length + 1, 0, MAX_STRING_BYTES);
      this.#bytes[this.length] = count;
      this.length += count + 1;
      rest = rest.subarray(count);
    } while (rest.length > 0);
  }

  #uint16(value: number): void {
    this.#bytes[this.length++] = value >> 8;
    this.#bytes[this.length++] = value;
  }

  #uint32(value: number): void {
    this.#uint16(value >>> 16);
    this.#uint16(value & 0xffff);
  }
}
