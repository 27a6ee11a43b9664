import type { Query } from "./query.js";
import { MAX_RECORD_BYTES, RecordWriter } from "./record-writer.js";
import {
  CLIENT_SUBNET_OPTION,
  type DnsRecord,
  Flag,
  HEADER_BYTES,
  Rcode,
  type Reply,
  Type,
} from "./records.js";

export const MAX_MESSAGE_BYTES = 65_535;
const COPIED_FLAGS = Flag.OPCODE | Flag.RD | Flag.CD;
const NO_OPT = Buffer.alloc(0);

export interface Limits {
  maxBytes: number;
  maxAnswers: number;
  /** Whether to set TC when answers are left out. */
  markTruncated: boolean;
  compress: boolean;
}

/** Encoding is synchronous, so all replies share one buffer. Its memory is not resident until it is written. */
const scratch = Buffer.allocUnsafeSlow(MAX_MESSAGE_BYTES + MAX_RECORD_BYTES);

/** A bare header, for a query whose question we do not trust. */
export function encodeRejection(packet: Buffer, rcode: number): Buffer {
  const header = Buffer.alloc(HEADER_BYTES);
  packet.copy(header, 0, 0, 2);
  header.writeUInt16BE(Flag.QR | (packet.readUInt16BE(2) & COPIED_FLAGS) | rcode, 2);
  return header;
}

/** Encodes as many answers as fit together with their glue, in one pass. */
export function encodeReply(query: Query, reply: Reply, limits: Limits): Buffer {
  const writer = new RecordWriter(scratch, query, limits.compress);
  const opt = encodeOpt(query, reply);
  const room = limits.maxBytes - opt.length;
  /** Writes records until one does not fit, and says how many did. */
  const append = (records: DnsRecord[] = [], upTo = room): number => {
    let count = 0;
    for (const record of records) {
      const before = writer.length;
      writer.record(record);
      if (writer.length > upTo) {
        writer.rewind(before);
        break;
      }
      count++;
    }
    return count;
  };

  const glue: DnsRecord[] = [];
  const glued = new Set<string>();
  let glueBytes = 0;
  let answers = 0;
  for (const answer of reply.answers) {
    const start = writer.length;
    if (answers === limits.maxAnswers || append([answer], room - glueBytes) === 0) break;
    const own = "target" in answer && !glued.has(answer.target) && reply.glue?.get(answer.target);
    if (own) {
      // Glue belongs at the end. Writing it here for a moment gives an upper bound on its size there.
      const end = writer.length;
      const fitted = append(own, room - glueBytes);
      if (fitted < own.length && answers > 0) {
        writer.rewind(start);
        break;
      }
      glueBytes += writer.length - end;
      writer.rewind(end);
      glue.push(...own.slice(0, fitted));
      glued.add(answer.target);
    }
    answers++;
  }

  const complete = answers === reply.answers.length;
  const authority = append(reply.authority, room - glueBytes);
  const additional = append(glue) + (complete ? append(reply.extras) : 0) + (query.edns ? 1 : 0);
  // If no answer fits, TC is always set, or the client would take the name to have no records.
  const truncated = !complete && (limits.markTruncated || answers === 0);
  const flags = (query.packet.readUInt16BE(2) & COPIED_FLAGS) | reply.flags | (truncated ? Flag.TC : 0);
  scratch.writeUInt16BE(Flag.QR | flags | (reply.rcode & Flag.RCODE), 2);
  scratch.writeUInt16BE(answers, 6);
  scratch.writeUInt16BE(authority, 8);
  scratch.writeUInt16BE(additional, 10);
  return Buffer.concat([scratch.subarray(0, writer.length), opt]);
}

/** RFC 6891's record, which echoes the client's subnet (RFC 7871) with the scope that the answer holds for. */
function encodeOpt({ edns }: Query, reply: Reply): Buffer {
  if (!edns) return NO_OPT;
  const subnet = edns.subnet?.option;
  const opt = Buffer.alloc(subnet ? 15 + subnet.length : 11);
  opt.writeUInt16BE(Type.OPT, 1);
  opt.writeUInt16BE(edns.udpSize, 3);
  opt[5] = reply.rcode >> 4;
  if (!subnet) return opt;
  opt.writeUInt16BE(4 + subnet.length, 9);
  opt.writeUInt16BE(CLIENT_SUBNET_OPTION, 11);
  opt.writeUInt16BE(subnet.length, 13);
  subnet.copy(opt, 15);
  const sourcePrefix = opt[17]!;
  opt[18] = reply.bySubnet && reply.rcode === Rcode.NOERROR ? sourcePrefix : 0;
  return opt;
}
