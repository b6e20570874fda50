import { Cursors } from "./cursors.js";
import { Outbox } from "./outbox.js";
import { reportGap } from "./page.js";
import { Redialer } from "./redial.js";

export const PLAIN = "actioncable-v1-json";
export const RESUMING = "tidewire-v1-json";
// A loss that is mended within this time is hidden from the page.
const SWITCH_MS = 5000;
const PING_MS = 3000;
const [CONNECTING, OPEN, CLOSING, CLOSED] = [0, 1, 2, 3];
const NativeWebSocket = WebSocket;

/** @type {ResumingWebSocket | undefined} the socket that a consumer is replacing at this moment */
let replaced;

/**
 * A WebSocket for Action Cable's client, which lasts through many connections and misses no message between them.
 * The client subscribes to everything again at each welcome, and this adds the cursors.
 */
export class ResumingWebSocket extends EventTarget {
  // The client looks for the name of a readyState among the class's enumerable properties.
  static CONNECTING = CONNECTING;
  static OPEN = OPEN;
  static CLOSING = CLOSING;
  static CLOSED = CLOSED;

  readyState = CONNECTING;
  protocol = "";
  /** @type {string | undefined} the name of the relay that serves the socket */
  replica;

  #protocols;
  #cursors = new Cursors();
  #outbox = new Outbox();
  #redialer = new Redialer((signal) => this.#dial(signal), () => this.#lost());
  /** @type {WebSocket | undefined} the connection, once it takes commands */
  #connection;
  /** False on any server but a relay. This class then only passes frames along. */
  #resuming = true;
  #everLost = false;
  /** @type {CloseEventInit} */
  #lastClose = { code: 1006 };
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #switchTimer;
  #overdue = false;
  /** @type {ReturnType<typeof setInterval> | undefined} */
  #pingTimer;
  /** @type {((event: MessageEvent) => void) | null} */
  #onmessage = null;

  /**
   * @param {string | URL} url
   * @param {string | string[]} [protocols]
   */
  constructor(url, protocols = PLAIN) {
    super();
    this.url = String(url);
    // Last, since some servers choose the first that is offered.
    this.#protocols = [protocols, RESUMING].flat();
    if (replaced) {
      replaced.#redialer.stop();
      this.#redialer.failures = replaced.#redialer.failures;
      this.#cursors = replaced.#cursors;
      replaced = undefined;
    }
    this.#redialer.start();
  }

  get onmessage() {
    return this.#onmessage;
  }

  // A consumer takes its handlers off a closed socket just before it makes the next. Nothing else tells
  // which consumer a socket belongs to: several may share a URL, and one may change its own.
  set onmessage(handler) {
    this.#onmessage = handler;
    if (this.readyState < CLOSING) return;
    replaced = this; // eslint-disable-line @typescript-eslint/no-this-alias
    queueMicrotask(() => (replaced = undefined));
  }

  /** @param {string} data */
  send(data) {
    if (this.readyState === OPEN) this.#send(JSON.parse(data));
  }

  close() {
    this.#redialer.stop();
    this.#lastClose = { code: 1000, wasClean: true };
    this.#end();
  }

  /** @param {import("./outbox.js").Command} frame */
  #send(frame) {
    const { command, identifier } = frame;
    const connection = this.#connection?.readyState === OPEN ? this.#connection : undefined;
    const mustWait = !connection || (this.#everLost && this.#cursors.awaitsConfirmation(identifier));
    let resume;
    if (command === "subscribe") {
      this.#outbox.take(identifier, "unsubscribe");
      resume = this.#cursors.subscribe(identifier);
    } else if (command === "unsubscribe" && !this.#outbox.identifiers().has(identifier)) {
      this.#cursors.remove(identifier);
    } else if (mustWait) {
      this.#outbox.hold(frame);
      if (this.#outbox.full) this.close();
      return;
    } else if (command === "message") {
      this.#outbox.sent(frame);
    }
    connection?.send(JSON.stringify(resume && this.#resuming ? { ...frame, resume } : frame));
  }

  /** @param {AbortSignal} signal */
  #dial(signal) {
    const connection = new NativeWebSocket(this.url, this.#protocols);
    signal.onabort = () => {
      connection.onopen = connection.onmessage = connection.onclose = null;
      connection.close();
    };
    connection.onopen = () => this.#opened(connection);
    connection.onmessage = ({ data }) => this.#received(connection, data);
    connection.onclose = (event) => {
      this.#lastClose = event;
      this.#redialer.lost();
    };
  }

  /** @param {WebSocket} connection */
  #opened(connection) {
    this.#resuming = connection.protocol === RESUMING;
    this.#redialer.heard(this.#resuming);
    if (this.readyState !== CONNECTING) return;
    this.readyState = OPEN;
    this.protocol = this.#resuming ? PLAIN : connection.protocol;
    this.#connection = connection;
    // The redialer watches for silence. The client's own watch would end a switch that is under way.
    const ping = () => this.#resuming && this.#pass('{"type":"ping"}');
    this.#pingTimer = setInterval(ping, PING_MS);
    this.#emit(new Event("open"));
    // After an outage the client's last ping is old, and it would close this socket while the welcome is on its way.
    ping();
  }

  /**
   * @param {WebSocket} connection
   * @param {string} data
   */
  #received(connection, data) {
    this.#redialer.heard(this.#resuming);
    const { type, identifier, stream, cursor, reached, reason, taken, replica, streams } = JSON.parse(data);
    if (this.readyState >= CLOSING && type !== "switch") return this.#outageEnded();
    switch (type) {
      case "welcome":
        this.replica = replica;
        return this.#welcomed(connection, data);
      case "switch":
        this.#outbox.connectionEnded(taken);
        return this.#redialer.lost();
      case "cursor":
        return this.#cursors.move(identifier, stream, cursor);
      case "gap":
        for (const each of streams ?? [stream]) this.#cursors.move(identifier, each, cursor);
        return reportGap({ identifier, reason });
      case "ping":
        this.#switched();
        if (reached || !this.#resuming) this.#cursors.caughtUp(reached);
        break;
      case "confirm_subscription":
        this.#switched();
        this.#cursors.confirm(identifier);
        for (const frame of this.#outbox.take(identifier)) this.#send(frame);
        break;
      case "reject_subscription":
        this.#cursors.remove(identifier);
        this.#outbox.take(identifier);
        break;
      case "disconnect":
        // The cursors may be what made a subscribe too large, and would then do so every time.
        if (reason === "over_limit") this.#cursors.abandon();
        break;
      default:
        if (cursor) this.#cursors.move(identifier, stream, cursor);
    }
    this.#pass(data);
  }

  /**
   * @param {WebSocket} connection
   * @param {string} welcome
   */
  #welcomed(connection, welcome) {
    this.#connection = connection;
    this.#cursors.welcome((asked) => {
      this.#pass(welcome);
      // The page may have left a channel after performing on it, and the client does not ask for that again.
      for (const identifier of this.#outbox.identifiers()) {
        if (asked.has(identifier)) continue;
        this.#send({ command: "subscribe", identifier });
        this.#outbox.hold({ command: "unsubscribe", identifier });
      }
    });
    if (!this.#resuming) this.#cursors.abandon();
  }

  #lost() {
    this.#connection = undefined;
    this.#everLost = true;
    this.#cursors.away();
    this.#outbox.connectionEnded();
    if (!this.#resuming) this.#redialer.stop();
    if (!this.#resuming || this.#overdue) return this.#end();
    this.#switchTimer ??= setTimeout(() => {
      this.#overdue = true;
      if (!this.#connection) this.#end();
    }, SWITCH_MS);
  }

  /** A welcome alone does not end a switch: a relay whose app is down gives one, and closes at the first subscribe. */
  #switched() {
    clearTimeout(this.#switchTimer);
    this.#switchTimer = undefined;
    this.#overdue = false;
  }

  /** Closes for the client. Unless it was stopped, the redialer goes on, to learn when the outage ends. */
  #end() {
    if (this.readyState >= CLOSING) return;
    this.readyState = CLOSING;
    this.#cursors.away();
    clearInterval(this.#pingTimer);
    queueMicrotask(() => {
      this.readyState = CLOSED;
      this.#emit(new CloseEvent("close", this.#lastClose));
    });
  }

  /**
   * Only the consumer knows if it still wants a socket, and it might not look for half a minute.
   * It looks at once on this event, which reaches no listener on the document.
   */
  #outageEnded() {
    this.#redialer.stop();
    if (!document.hidden) dispatchEvent(new Event("visibilitychange"));
  }

  /** @param {string} data */
  #pass(data) {
    this.#emit(new MessageEvent("message", { data }));
  }

  /** @param {Event} event */
  #emit(event) {
    this.dispatchEvent(event);
    /** @type {any} */ (this)["on" + event.type]?.(event);
  }
}
