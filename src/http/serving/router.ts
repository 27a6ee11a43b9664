export interface Routable {
  readonly method: string;
  /** A literal path, or one with a single `*` that stands for any text, slashes included. */
  readonly path: string;
}

export interface Match<Route> {
  readonly byMethod: ReadonlyMap<string, Route>;
  /** What the `*` stood for. */
  readonly argument: string;
}

interface Pattern<Route> {
  prefix: string;
  suffix: string;
  byMethod: Map<string, Route>;
}

/** As in Go's ServeMux, a literal path wins, and then the longest pattern. */
export class Router<Route extends Routable> {
  readonly #literals = new Map<string, Match<Route>>();
  /** By their first two segments, such as `/v1/agent/`, so that a request tries only a few. */
  readonly #patterns = new Map<string, Pattern<Route>[]>();

  constructor(routes: readonly Route[]) {
    const paths = new Map<string, Map<string, Route>>();
    for (const route of routes) {
      paths.set(route.path, (paths.get(route.path) ?? new Map<string, Route>()).set(route.method, route));
    }
    for (const [path, byMethod] of [...paths].sort(([a], [b]) => b.length - a.length)) {
      const [prefix, suffix] = path.split("*") as [string, string?];
      if (suffix === undefined) {
        this.#literals.set(path, { byMethod, argument: "" });
      } else {
        const family = familyOf(prefix);
        this.#patterns.set(family, [...(this.#patterns.get(family) ?? []), { prefix, suffix, byMethod }]);
      }
    }
  }

  match(path: string): Match<Route> | undefined {
    const literal = this.#literals.get(path);
    if (literal) return literal;
    const pattern = this.#patterns
      .get(familyOf(path))
      ?.find(({ prefix, suffix }) => path.startsWith(prefix) && path.slice(prefix.length).endsWith(suffix));
    if (!pattern) return undefined;
    const argument = path.slice(pattern.prefix.length, path.length - pattern.suffix.length);
    return { byMethod: pattern.byMethod, argument };
  }
}

function familyOf(path: string): string {
  return path.slice(0, path.indexOf("/", "/v1/".length) + 1);
}
