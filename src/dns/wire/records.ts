export const Type = {
  A: 1,
  NS: 2,
  CNAME: 5,
  SOA: 6,
  PTR: 12,
  TXT: 16,
  AAAA: 28,
  SRV: 33,
  OPT: 41,
  AXFR: 252,
  ANY: 255,
} as const;
export const Rcode = {
  NOERROR: 0,
  FORMERR: 1,
  SERVFAIL: 2,
  NXDOMAIN: 3,
  NOTIMP: 4,
  REFUSED: 5,
  BADVERS: 16,
} as const;
export const Flag = {
  QR: 1 << 15,
  OPCODE: 0xf << 11,
  AA: 1 << 10,
  TC: 1 << 9,
  RD: 1 << 8,
  RA: 1 << 7,
  CD: 1 << 4,
  RCODE: 0xf,
} as const;

export const HEADER_BYTES = 12;
export const CLIENT_SUBNET_OPTION = 8;
const MAX_LABEL_BYTES = 63;
const MAX_NAME_BYTES = 253;

/** Names have no final dot, and `ttl` is in seconds. */
export type DnsRecord = { name: string; ttl: number } & (
  | { type: typeof Type.A | typeof Type.AAAA; ip: string }
  | { type: typeof Type.NS | typeof Type.CNAME | typeof Type.PTR; target: string }
  | { type: typeof Type.SRV; weight: number; port: number; target: string }
  | { type: typeof Type.TXT; text: string }
  | { type: typeof Type.SOA; primary: string; mailbox: string; numbers: number[] }
);

export interface Reply {
  rcode: number;
  /** `Flag.AA`, `Flag.RA`, or both. */
  flags: number;
  answers: DnsRecord[];
  authority?: DnsRecord[];
  /** The addresses of each answer's target, by that target. They are sent only with their answer. */
  glue?: Map<string, DnsRecord[]>;
  /** Sent only if no answer was left out, and as far as there is room. */
  extras?: DnsRecord[];
  /** The answer depends on the client's subnet, so resolvers must not share it more widely. */
  bySubnet?: boolean;
}

/** The catalog takes any text as a name or an address, and DNS does not. */
export function isEncodable(name: string): boolean {
  if (Buffer.byteLength(name) > MAX_NAME_BYTES) return false;
  return name.split(".").every((label) => label !== "" && Buffer.byteLength(label) <= MAX_LABEL_BYTES);
}
