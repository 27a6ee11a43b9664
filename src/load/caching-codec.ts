import { ValueScanner } from "../codec/msgpack-scan.js";
import { MAX_PACKET_BYTES } from "../gossip/limits.js";
import { type Codec, PLAIN_CODEC } from "../gossip/wire/codec.js";
import type { GossipNode, Tags } from "../gossip/wire/node.js";
import type { NodeRecord } from "../gossip/wire/stream.js";

/** In each cache. */
export const MAX_CACHED = 4_096;

/**
 * For many members of one pool in one process. Each hears the same broadcasts a dozen times, and with this codec
 * the process decodes them once. A lone member would gain little and pay in memory.
 */
export function cachingCodec(): Codec {
  const bodiesByReader = new Map<object, Map<string, unknown>>();
  const nodesByBody = new WeakMap<object, GossipNode>();
  const tagsByMeta = new Map<string, Tags>();
  const recordsByName = new Map<string, { record: NodeRecord; bytes: Buffer }>();

  return {
    decode(reader, bytes, at, maxValues) {
      const end = reader.repeated && new ValueScanner(at).scan(bytes.subarray(0, at + MAX_PACKET_BYTES));
      if (!end) return PLAIN_CODEC.decode(reader, bytes, at, maxValues);
      const bodies = bodiesByReader.get(reader) ?? keep(bodiesByReader, reader, new Map<string, unknown>());
      const key = bytes.toString("latin1", at, end);
      const body =
        bodies.get(key) ??
        keep(bodies, key, withOwnBuffers(PLAIN_CODEC.decode(reader, bytes, at, maxValues).value));
      return { value: body as never, end };
    },

    nodeFromWire(name, body) {
      if (!nodesByBody.has(body)) nodesByBody.set(body, PLAIN_CODEC.nodeFromWire(name, body));
      return nodesByBody.get(body)!;
    },

    tagsOf: (node) => tagsByMeta.get(node.meta) ?? keep(tagsByMeta, node.meta, PLAIN_CODEC.tagsOf(node)),

    encodeRecord(record) {
      const last = recordsByName.get(record.node.name);
      if (last && sameRecord(last.record, record)) return last.bytes;
      const bytes = ownBuffer(PLAIN_CODEC.encodeRecord(record));
      return keep(recordsByName, record.node.name, { record, bytes }).bytes;
    },
  };
}

/** A full cache is emptied, which costs a hit less than keeping an order of use would. */
function keep<Key, Value>(cache: Map<Key, Value>, key: Key, value: Value): Value {
  if (cache.size >= MAX_CACHED && !cache.has(key)) cache.clear();
  cache.set(key, value);
  return value;
}

function sameRecord(one: NodeRecord, other: NodeRecord): boolean {
  const [a, b] = [one.node, other.node];
  const sameNode = a.addr === b.addr && a.port === b.port && a.meta === b.meta && a.versions === b.versions;
  return sameNode && one.incarnation === other.incarnation && one.state === other.state;
}

function withOwnBuffers(body: unknown): unknown {
  const fields = body as Record<string, unknown>;
  for (const [name, field] of Object.entries(fields)) {
    if (Buffer.isBuffer(field)) fields[name] = ownBuffer(field);
  }
  return body;
}

/** A small Buffer is a view of a packet or of one of Node's 8 KB slabs, and would keep all of it alive. */
function ownBuffer(bytes: Buffer): Buffer {
  const copy = Buffer.allocUnsafeSlow(bytes.length);
  copy.set(bytes);
  return copy;
}
