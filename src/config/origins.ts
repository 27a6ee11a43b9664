// Where each service and check was written, for the faults that show only when all the files are read.
import { type At, located, type Reader } from "../input/shape.js";

const origins = new WeakMap<object, At>();

export function withOrigin<Definition extends object>(read: Reader<Definition>): Reader<Definition> {
  return (value, at) => {
    const definition = read(value, at);
    origins.set(definition, at);
    return definition;
  };
}

/** Applies `rule`, and adds to its error the file and the item that `definition` came from. */
export function atOriginOf<T>(definition: object, rule: () => T): T {
  const at = origins.get(definition);
  return at ? located(at, rule) : rule();
}
