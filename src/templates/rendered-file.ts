import { hasCode, TsagentError } from "../runtime/errors.js";
import { readTextFile } from "../runtime/text-file.js";
import { checkReplaceable, replaceFile } from "./destination.js";
import type { Kind, Reading, Readings, Values } from "./readings.js";
import type { Template } from "./template.lazy.js";

/** Each is a query that the servers hold open, for every container that uses the template. */
export const MAX_READS = 256;

export interface TemplatePaths {
  source: string;
  destination: string;
}

/** `held` says what the file is waiting for. */
export type Outcome = "written" | "unchanged" | { held: string };

/** Keeps one file in step with its template, and watches whatever that reads. */
export class RenderedFile {
  readonly path: string;
  readonly #template: Template;
  /** By the way in which a template writes them, such as `services["api"]`. */
  readonly #open = new Map<string, Reading>();
  #readByLastGood = new Set<string>();

  static async load({ source, destination }: TemplatePaths): Promise<RenderedFile> {
    const { Template } = await import("./template.lazy.js");
    const template = Template.compile(source, readTextFile(source));
    await checkReplaceable(destination);
    return new RenderedFile(destination, template);
  }

  private constructor(path: string, template: Template) {
    this.path = path;
    this.#template = template;
  }

  /** Writes the file only if the whole rendering succeeds, on answers that are beyond doubt. */
  async update(readings: Readings): Promise<Outcome> {
    // Answers can change during a rendering, which must see one value for each name.
    const seen = new Map<string, Pick<Reading, "value" | "doubt">>();
    const read = <K extends Kind>(kind: K, name: string): Values[K] | undefined => {
      const label = `${kind}[${JSON.stringify(name)}]`;
      if (!seen.has(label)) {
        if (seen.size >= MAX_READS)
          throw new TsagentError(
            "LIMIT_EXCEEDED",
            `it reads more than ${MAX_READS} services, keys and prefixes`,
          );
        if (!this.#open.has(label)) this.#open.set(label, readings.open(kind, name));
        seen.set(label, { ...this.#open.get(label) });
      }
      return seen.get(label)!.value as Values[K] | undefined;
    };
    const [rendering] = await Promise.allSettled([this.#template.render(read)]);

    const doubted = [...seen].find(([, { doubt }]) => doubt !== undefined);
    if (rendering.status === "fulfilled" && !doubted) this.#readByLastGood = new Set(seen.keys());
    // A rendering that stopped early has not reached names that the next one is likely to need.
    this.#closeUnless((label) => seen.has(label) || this.#readByLastGood.has(label));

    // This goes before any failure, which the lack of an answer may have caused.
    if (doubted) return { held: `${doubted[0]}: ${doubted[1].doubt}` };
    if (rendering.status === "fulfilled")
      return (await replaceFile(this.path, rendering.value)) ? "written" : "unchanged";
    if (hasCode(rendering.reason, "NOT_FOUND")) return { held: rendering.reason.message };
    throw rendering.reason;
  }

  close(): void {
    this.#closeUnless(() => false);
  }

  #closeUnless(isNeeded: (label: string) => boolean): void {
    for (const [label, reading] of this.#open) {
      if (isNeeded(label)) continue;
      reading.close();
      this.#open.delete(label);
    }
  }
}
