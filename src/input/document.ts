/** Where something was written, such as `web.hcl:3:7` or `--node`. Worked out only for a message. */
export type Place = () => string;

export interface Entry {
  readonly key: string;
  readonly value: unknown;
  readonly place?: Place;
}

/** An object in a config file. Unlike a plain one it keeps repeated keys, and where each key stood. */
export class Block {
  constructor(
    readonly entries: readonly Entry[],
    readonly place?: Place,
  ) {}
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** The entries of a Block or a plain object. */
export function entriesOf(value: unknown): readonly Entry[] | undefined {
  if (value instanceof Block) return value.entries;
  return isRecord(value) ? Object.entries(value).map(([key, item]) => ({ key, value: item })) : undefined;
}

/** Consul's rule for two settings: lists append, objects merge key by key, and otherwise the later wins. */
export function mergeSettings<T>(earlier: T, later: T): T {
  if (Array.isArray(earlier) && Array.isArray(later)) return earlier.concat(later) as T;
  if (!isRecord(earlier) || !isRecord(later)) return later ?? earlier;
  const merged = new Map(Object.entries(earlier));
  for (const [key, value] of Object.entries(later)) merged.set(key, mergeSettings(merged.get(key), value));
  return Object.fromEntries(merged) as T;
}

/** Drops undefined properties, which would otherwise hide a default that the object is spread over. */
export function defined<T extends object>(object: T): T {
  return Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined)) as T;
}

/** `value` inside objects, at a path with dots between its parts. */
export function nest(path: string, value: unknown): Record<string, unknown> {
  return path.split(".").reduceRight((inner, part) => ({ [part]: inner }), value) as Record<string, unknown>;
}

export function valueAt(root: unknown, path: string): unknown {
  return path.split(".").reduce((outer, part) => (isRecord(outer) ? outer[part] : undefined), root);
}
