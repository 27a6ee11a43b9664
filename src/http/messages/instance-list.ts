import type { ServiceHealth } from "../../rpc/types.js";
import { stringifyJson } from "./json.js";
import { EncodedJson } from "./reply.js";
import { serviceHealthJson } from "./shapes.js";

const OPEN = Buffer.from("[");
const CLOSE = Buffer.from("]");
/** Each begins with the comma that parts it from the one before. */
const encoded = new WeakMap<ServiceHealth, Buffer>();

/** For the instances of a shared view, which stay the same objects until they change. Only those are encoded again. */
export function sharedInstancesJson(instances: readonly ServiceHealth[]): EncodedJson {
  const parts = instances.map((instance) => {
    let bytes = encoded.get(instance);
    if (!bytes)
      encoded.set(instance, (bytes = Buffer.from(`,${stringifyJson(serviceHealthJson(instance))}`)));
    return bytes;
  });
  if (parts[0]) parts[0] = parts[0].subarray(1);
  return new EncodedJson(Buffer.concat([OPEN, ...parts, CLOSE]));
}
