/** Counts what is missing or repeated in a run of consecutive numbers. */
export class Tally {
  received = 0;
  duplicated = 0;
  /** @type {Set<number>} */
  #missing = new Set();
  /** @type {number | undefined} */
  #next;

  get lost() {
    return this.#missing.size;
  }

  /** @param {number} n */
  count(n) {
    this.received++;
    this.#next ??= n;
    if (n < this.#next) {
      if (!this.#missing.delete(n)) this.duplicated++;
      return;
    }
    while (this.#next < n) this.#missing.add(this.#next++);
    this.#next++;
  }
}
