// A relay allows a burst of twice limits.subscriptions, which the subscribes share with these.
const MOST_ACTIONS = 500;

/** @typedef {{command: string, identifier: string}} Command */

/** Holds what the page performs while its subscription is between two connections. */
export class Outbox {
  /** @type {Command[]} */
  #held = [];
  /** @type {Command[]} the last actions that the current connection was sent */
  #sent = [];
  #sentCount = 0;

  get full() {
    return this.#held.length > MOST_ACTIONS;
  }

  identifiers() {
    return new Set(this.#held.map(({ identifier }) => identifier));
  }

  /** @param {Command} command */
  hold(command) {
    this.#held.push(command);
  }

  /**
   * @param {string} identifier
   * @param {string} [kind] the only kind of command to take
   */
  take(identifier, kind) {
    /** @param {Command} held */
    const wanted = (held) => held.identifier === identifier && (!kind || held.command === kind);
    const taken = this.#held.filter(wanted);
    this.#held = this.#held.filter((held) => !wanted(held));
    return taken;
  }

  /** @param {Command} action */
  sent(action) {
    this.#sentCount++;
    if (this.#sent.push(action) > MOST_ACTIONS) this.#sent.shift();
  }

  /**
   * Ends a connection. Unless the relay says how many actions it took, any may have run, so none is sent again.
   * @param {number} [taken]
   */
  connectionEnded(taken = this.#sentCount) {
    if (taken < this.#sentCount) this.#held.unshift(...this.#sent.slice(taken - this.#sentCount));
    this.#sent = [];
    this.#sentCount = 0;
  }
}
