import { renderedAt, reportGap } from "./page.js";

/**
 * @typedef {object} Stream
 * @property {string} cursor what the relay last gave for the stream
 * @property {string} [reached] a later place in the log, before which the stream brought nothing more
 *
 * @typedef {object} Subscription
 * @property {Record<string, Stream>} streams
 * @property {Set<Stream>} open the streams that the current connection serves
 * @property {boolean} confirmed
 * @property {{askedAt: number, since?: number}} [start] where streams start that have no cursor yet
 */

/** How far one consumer has each stream of each subscription. It outlasts the consumer's sockets. */
export class Cursors {
  /** @type {Map<string, Subscription>} */
  #subscriptions = new Map();
  /** @type {Set<string>} the identifiers that have been subscribed to since the last welcome */
  #asked = new Set();
  /** @type {{since?: number, covered: Set<string>}} */
  #rendering = { covered: new Set() };
  /** @type {number | undefined} */
  #awaySince = performance.now();

  away() {
    this.#awaySince ??= performance.now();
  }

  /**
   * Starts a connection. Subscriptions that are not asked for again were ended while there was none.
   * @param {(asked: Set<string>) => void} subscribeAgain
   */
  welcome(subscribeAgain) {
    this.#asked.clear();
    subscribeAgain(this.#asked);
    this.#awaySince = undefined;
    for (const [identifier, subscription] of this.#subscriptions) {
      subscription.open.clear();
      subscription.confirmed = false;
      if (!this.#asked.has(identifier)) this.remove(identifier);
    }
  }

  /** @param {string} identifier */
  awaitsConfirmation(identifier) {
    return this.#subscriptions.get(identifier)?.confirmed === false;
  }

  /**
   * Notes a subscribe, and returns what the relay needs to resume it.
   * @param {string} identifier
   */
  subscribe(identifier) {
    const now = performance.now();
    const subscription = this.#subscriptions.get(identifier) ?? {
      streams: {},
      open: new Set(),
      confirmed: false,
      start: this.#start(identifier, now),
    };
    this.#subscriptions.set(identifier, subscription);
    this.#asked.add(identifier);
    const { streams, start } = subscription;
    return { streams, since: start?.since, waited: start && Math.round(now - start.askedAt) };
  }

  /** @param {string} identifier */
  remove(identifier) {
    this.#subscriptions.delete(identifier);
    this.#asked.delete(identifier);
  }

  /** @param {string} identifier */
  confirm(identifier) {
    const subscription = this.#subscriptions.get(identifier);
    if (subscription) subscription.confirmed = true;
  }

  /**
   * @param {string} identifier
   * @param {string} stream
   * @param {string} [cursor] none if the stream has ended
   */
  move(identifier, stream, cursor) {
    const subscription = this.#subscriptions.get(identifier);
    if (!subscription) return;
    const { streams, open } = subscription;
    open.delete(streams[stream]);
    if (cursor) open.add((streams[stream] = { cursor }));
    else delete streams[stream];
  }

  /**
   * Notes that every open stream has a cursor, and has been sent all up to a place in the log.
   * @param {string} [reached]
   */
  caughtUp(reached) {
    for (const subscription of this.#subscriptions.values()) {
      if (subscription.confirmed) subscription.start = undefined;
      for (const stream of subscription.open) stream.reached = reached;
    }
  }

  /** Gives up every cursor, and tells the page. */
  abandon() {
    for (const [identifier, subscription] of this.#subscriptions) {
      const hadStreams = Object.keys(subscription.streams).length;
      subscription.streams = {};
      if (hadStreams) reportGap({ identifier, reason: "history_lost" });
    }
  }

  /**
   * A rendering is caught up on once for each identifier, or subscribing anew would repeat its messages.
   * @param {string} identifier
   * @param {number} now
   */
  #start(identifier, now) {
    const since = renderedAt();
    if (since !== this.#rendering.since) this.#rendering = { since, covered: new Set() };
    if (!since || this.#rendering.covered.has(identifier)) return { askedAt: now };
    this.#rendering.covered.add(identifier);
    // The client keeps its subscribes back while it has no connection.
    return { since, askedAt: this.#awaySince ?? now };
  }
}
