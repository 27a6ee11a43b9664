import { TsagentError } from "../runtime/errors.js";
import { SerialQueue } from "../runtime/serial-queue.js";
import { endsPromptly, flushNameOf, type StateFile, storageError, writeDraft } from "./files.js";
import { Contents, type Edit } from "./journal-format.js";

/** A few values in a file that is replaced whole at each change, so that no retired secret lingers in it. */
export class ReplacedFile {
  readonly #path: string;
  readonly #writes = new SerialQueue();
  #contents: Contents;
  #isDamaged: boolean;
  #isClosed = false;

  constructor({ path, contents, damaged }: StateFile) {
    this.#path = path;
    this.#contents = contents;
    this.#isDamaged = damaged;
    if (damaged) this.commit([]).catch(() => {});
  }

  /** What has been committed. */
  get entries(): ReadonlyMap<string, unknown> {
    return this.#contents.entries;
  }

  /** Resolves once the edits are on the disk. Rejects with STORAGE_FAILED, and then nothing has changed. */
  commit(edits: readonly Edit[]): Promise<void> {
    return this.#writes.run(async () => {
      if (!this.#isDamaged && this.#contents.holds(edits)) return;
      const contents = new Contents([...this.#contents.liveLines(), edits]);
      try {
        this.#demandOpen();
        const replace = await writeDraft(this.#path, Buffer.from(contents.format()));
        this.#demandOpen();
        replace();
      } catch (cause) {
        throw storageError("write", this.#path, cause);
      }
      this.#contents = contents;
      this.#isDamaged = false;
      await flushNameOf(this.#path);
    });
  }

  async close(): Promise<void> {
    await endsPromptly(this.#writes.drained());
    this.#isClosed = true;
  }

  /** After closing, the directory may be another agent's. */
  #demandOpen(): void {
    if (this.#isClosed) throw new TsagentError("CLOSED", "the agent has stopped");
  }
}
