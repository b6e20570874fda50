const FIRST_PAUSE_MS = 150;
const LONGEST_PAUSE_MS = 8000;
const DIAL_TIMEOUT_MS = 15_000;
// Relays ping every three seconds, so this is two missed pings.
const SILENCE_MS = 7500;
const MOST_SILENCE_DOUBLINGS = 4;
// A connection that ends sooner than this counts as a failure, even if it had opened.
const SETTLED_MS = 3000;

/**
 * The wait before another try. It is random, so that clients that were cut off together do not return together.
 * @param {number} failures
 */
export function pauseAfter(failures) {
  return Math.random() * Math.min(FIRST_PAUSE_MS * 2 ** failures, LONGEST_PAUSE_MS);
}

/** Keeps one connection up: it dials again whenever that ends, fails to open or goes silent. */
export class Redialer {
  /** The tries since a connection last settled. */
  failures = 0;
  #silences = 0;
  #dialedAt = 0;
  #dial;
  #onLoss;
  /** Ends the current connection, or the pause before the next. */
  #step = new AbortController();
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;

  /**
   * @param {(signal: AbortSignal) => void} dial opens a connection, and gives it up at the signal
   * @param {() => void} onLoss
   */
  constructor(dial, onLoss) {
    this.#dial = dial;
    this.#onLoss = onLoss;
  }

  start() {
    this.#dialedAt = performance.now();
    this.#dial(this.#nextStep());
    this.#timer = setTimeout(() => this.lost(), DIAL_TIMEOUT_MS);
  }

  /**
   * Notes a sign of life.
   * @param {boolean} pinging whether this server's silence would mean that the connection is dead
   */
  heard(pinging) {
    clearTimeout(this.#timer);
    if (performance.now() - this.#dialedAt > SETTLED_MS) this.failures = this.#silences = 0;
    if (!pinging) return;
    // A large message on a slow network looks like silence, and is sent again, so each try waits longer.
    this.#timer = setTimeout(() => {
      this.#silences = Math.min(this.#silences + 1, MOST_SILENCE_DOUBLINGS);
      this.lost();
    }, SILENCE_MS * 2 ** this.#silences);
  }

  lost() {
    const start = () => this.start();
    const signal = this.#nextStep();
    this.#timer = setTimeout(start, pauseAfter(this.failures++));
    globalThis.addEventListener?.("online", start, { signal });
    this.#onLoss();
  }

  stop() {
    clearTimeout(this.#timer);
    this.#step.abort();
  }

  #nextStep() {
    this.stop();
    this.#step = new AbortController();
    return this.#step.signal;
  }
}
