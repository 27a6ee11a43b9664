import { decode, type OptAnswer } from "dns-packet";
import { CLIENT_SUBNET_OPTION, Flag, HEADER_BYTES, Rcode } from "./records.js";

/** The cap on a query's records. It allows an answer, an authority record, OPT and a signature. */
const MAX_RECORDS = 4;

export interface Question {
  /** As it was asked. A dot inside a label is written `\.`. */
  name: string;
  labels: string[];
  type: number;
}

export interface Query extends Question {
  packet: Buffer;
  /** Where the question ends in the packet. */
  questionEnd: number;
  edns?: { udpSize: number; version: number; subnet?: { ip: string; option: Buffer } };
}

/** Gives the query, or the rcode to refuse it with, or undefined for a packet that must not be answered. */
export function decodeQuery(packet: Buffer): Query | number | undefined {
  if (packet.length < HEADER_BYTES) return undefined;
  const flags = packet.readUInt16BE(2);
  // Answering a reply would let two servers keep each other busy.
  if (flags & Flag.QR) return undefined;
  if (flags & Flag.OPCODE) return Rcode.NOTIMP;
  const records = packet.readUInt16BE(6) + packet.readUInt16BE(8) + packet.readUInt16BE(10);
  if (packet.readUInt16BE(4) !== 1 || records > MAX_RECORDS) return Rcode.FORMERR;

  let opt: OptAnswer | undefined;
  try {
    opt = decode(packet).additionals?.find((record) => record.type === "OPT");
  } catch {
    return Rcode.FORMERR;
  }

  // dns-packet joins the labels, which loses the dots inside them, and knows only some types by number.
  const labels: string[] = [];
  let at = HEADER_BYTES;
  for (let length = packet[at++]!; length > 0; length = packet[at++]!) {
    // A pointer in the first name could only lead into the header.
    if (length >= 0xc0) return Rcode.FORMERR;
    labels.push(packet.toString("utf8", at, (at += length)).replaceAll(".", "\\."));
  }
  const type = packet.readUInt16BE(at);
  return { name: labels.join("."), labels, type, packet, questionEnd: at + 4, edns: opt && ednsOf(opt) };
}

function ednsOf(opt: OptAnswer): Query["edns"] {
  const found = opt.options.find(({ code }) => code === CLIENT_SUBNET_OPTION);
  const { ip, data } = (found ?? {}) as { ip?: string; data?: Buffer };
  // Family, two prefix lengths, and at most an IPv6 address.
  const subnet = ip && data && data.length >= 4 && data.length <= 20 ? { ip, option: data } : undefined;
  return { udpSize: opt.udpPayloadSize, version: opt.ednsVersion, subnet };
}
