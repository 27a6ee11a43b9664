export interface Chained<Item> {
  previous: Item | undefined;
  next: Item | undefined;
}

/** A list whose items hold their own links, so that moving one to another list allocates nothing. */
export class Chain<Item extends Chained<Item>> {
  first: Item | undefined;
  #last: Item | undefined;

  append(item: Item): void {
    item.previous = this.#last;
    item.next = undefined;
    if (this.#last) this.#last.next = item;
    else this.first = item;
    this.#last = item;
  }

  /** `item` must be in this list. */
  remove(item: Item): void {
    const { previous, next } = item;
    // A dead item that V8 has moved to its old heap would keep its young neighbours alive.
    item.previous = item.next = undefined;
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.#last = previous;
  }
}
