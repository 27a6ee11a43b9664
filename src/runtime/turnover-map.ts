const MIN_DELETIONS = 16;

/**
 * For a large map whose keys come and go. V8 leaves a hole for each deleted key, and doubles the table once holes fill
 * it. This one closes its holes before that. Do not delete from it while iterating over it.
 */
export class TurnoverMap<Key, Value> extends Map<Key, Value> {
  #holes = 0;

  override delete(key: Key): boolean {
    if (!super.delete(key)) return false;
    if (++this.#holes > MIN_DELETIONS + this.size / 8) {
      const entries = [...this];
      this.clear();
      for (const [kept, value] of entries) this.set(kept, value);
      this.#holes = 0;
    }
    return true;
  }
}
