import type { KvWrite } from "../catalog/kv.js";
import { type Fields, integer, type Reader, refuse, text } from "../input/shape.js";
import type { Diagnostics } from "./diagnostics.js";
import type { Answers } from "./engine/queries.js";
import { argument, bytes, fields, name, OPTIONS, REQUEST_FIELDS, requestOptions } from "./input/readers.js";
import type { EngineLink } from "./link.js";
import type { SharedWatches } from "./shared-watches.js";
import type { Kv } from "./types/agent.js";

const KEY = argument("key");
const PREFIX = argument("prefix");

const flags: Reader<number | bigint> = (value, at) => {
  if (typeof value !== "bigint") return integer(0)(value, at);
  return BigInt.asUintN(64, value) === value ? value : refuse(at, "must be from 0 to 2^64 - 1");
};
const deleteOptions = fields({ ...REQUEST_FIELDS, cas: integer(0) });
const putOptions = fields({ ...REQUEST_FIELDS, cas: integer(0), flags });

export function createKv(link: EngineLink, watches: SharedWatches, diagnostics: Diagnostics): Kv {
  const read = <Kind extends "key" | "prefix">(
    kind: Kind,
    name: string,
    options: unknown,
  ): Promise<Answers[Kind]> => {
    const { signal, ...scope } = requestOptions(options, OPTIONS);
    return link.call("read", { kind, name, ...scope }, signal) as Promise<Answers[Kind]>;
  };
  const watch = <Kind extends "key" | "prefix">(kind: Kind, name: string, options: unknown) => {
    const { signal, ...scope } = requestOptions(options, OPTIONS);
    return watches.iterate({ kind, name, ...scope }, signal);
  };
  const write = (
    Op: KvWrite["Op"],
    DirEnt: KvWrite["DirEnt"],
    options: Fields<typeof REQUEST_FIELDS>,
  ): Promise<boolean> =>
    link.call(
      "writeKv",
      { Op, DirEnt, Datacenter: options.datacenter, Token: options.token },
      options.signal,
    );

  const kv: Kv = {
    get: async (key, options) => (await read("key", name(key, KEY), options)).entry,
    list: async (prefix, options) => (await read("prefix", text(prefix, PREFIX), options)).entries,
    async put(key, value, options) {
      const { cas, flags, ...rest } = putOptions(options, OPTIONS);
      const entry = {
        Key: name(key, KEY),
        Value: bytes(value, argument("value")),
        Flags: flags,
        ModifyIndex: cas,
      };
      return write(cas === undefined ? "set" : "cas", entry, rest);
    },
    async delete(key, options) {
      const { cas, ...rest } = deleteOptions(options, OPTIONS);
      return write(
        cas === undefined ? "delete" : "delete-cas",
        { Key: name(key, KEY), ModifyIndex: cas },
        rest,
      );
    },
    async deletePrefix(prefix, options) {
      // `name` refuses an empty prefix, which would erase the whole store.
      await write("delete-tree", { Key: name(prefix, PREFIX) }, requestOptions(options, OPTIONS));
    },
    watch: (key, options) => watch("key", name(key, KEY), options),
    watchPrefix: (prefix, options) => watch("prefix", text(prefix, PREFIX), options),
  };
  return {
    ...kv,
    get: diagnostics.traced("kv.get", kv.get),
    list: diagnostics.traced("kv.list", kv.list),
    put: diagnostics.traced("kv.put", kv.put),
    delete: diagnostics.traced("kv.delete", kv.delete),
    deletePrefix: diagnostics.traced("kv.deletePrefix", kv.deletePrefix),
  };
}
