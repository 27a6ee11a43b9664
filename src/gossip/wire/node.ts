import { dict, decodeAs, text } from "../../codec/msgpack-reader.js";
import { encode } from "../../codec/msgpack.js";
import { type Endpoint, ipFromBytes, ipToBytes } from "../../runtime/address.js";
import { MAX_META_BYTES, MAX_NAME_LENGTH } from "../limits.js";
import { malformed, withType } from "./message-set.js";

export type Tags = Readonly<Record<string, string>>;

/**
 * What a member says about itself. memberlist's `aliveNode` compares `addr`, `meta` and `versions` byte by byte, so they are kept as they
 * came, in latin1 strings: those compare with `===` and weigh a fraction of a Buffer.
 */
export interface GossipNode extends Endpoint {
  readonly name: string;
  readonly addr: string;
  readonly meta: string;
  /** Lowest, highest and current protocol version, of memberlist and then of Serf. */
  readonly versions: string;
}

/** In the order of their numbers on the wire. */
export const NODE_STATES = ["alive", "suspect", "dead", "left"] as const;

interface WireNode {
  Addr: Buffer;
  Port: number;
  Meta: Buffer;
  Vsn: Buffer;
}

/** What every Consul sends. With another, memberlist's `verifyProtocol` would fail the pool's push/pulls. */
const OUR_VERSIONS = "\x01\x05\x02\x02\x05\x04";
const TAGS_MARK = 0xff;

export function createNode(name: string, { host, port }: Endpoint, tags: Tags): GossipNode {
  const meta = withType(TAGS_MARK, encode(tags)).toString("latin1");
  return { name, host, port, addr: ipToBytes(host).toString("latin1"), meta, versions: OUR_VERSIONS };
}

export function nodeFromWire(name: string, { Addr, Port, Meta, Vsn }: WireNode): GossipNode {
  // A name that was not UTF-8 has been altered in decoding. Passing it on would invent a member.
  if (name === "" || name.length > MAX_NAME_LENGTH || name.includes("\ufffd")) {
    throw malformed("a member's name is empty, too long or not UTF-8");
  }
  if (Port === 0) throw malformed("a member has no port");
  if (Meta.length > MAX_META_BYTES) throw malformed(`a member's tags exceed ${MAX_META_BYTES} bytes`);
  if (Vsn.length < 6 || Vsn[0] === 0 || Vsn[0]! > Vsn[1]!)
    throw malformed("a member's versions make no sense");
  return {
    name,
    host: ipFromBytes(Addr),
    port: Port,
    addr: Addr.toString("latin1"),
    meta: Meta.toString("latin1"),
    versions: Vsn.toString("latin1", 0, 6),
  };
}

export function nodeToWire(node: GossipNode): WireNode {
  return {
    Addr: addressBytes(node),
    Port: node.port,
    Meta: Buffer.from(node.meta, "latin1"),
    Vsn: Buffer.from(node.versions, "latin1"),
  };
}

export function addressBytes(node: GossipNode): Buffer {
  return Buffer.from(node.addr, "latin1");
}

export function sameAddress(a: Endpoint, b: Endpoint): boolean {
  return a.host === b.host && a.port === b.port;
}

const tagMap = dict(text);

/** Tags that do not decode count as none, as in Serf's `decodeTags`. Unmarked bytes are an old member's role. */
export function tagsOf({ meta }: GossipNode): Tags {
  const bytes = Buffer.from(meta, "latin1");
  if (bytes[0] !== TAGS_MARK) return { role: bytes.toString() };
  try {
    return Object.fromEntries(decodeAs(tagMap, bytes, 1).value);
  } catch {
    return {};
  }
}
