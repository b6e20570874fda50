import { reportGap } from "./page.js";
import { Redialer } from "./redial.js";

const GAP_EVENT = '{"channel":"$$tidewire/gap",';
export const [CONNECTING, OPEN, CLOSED] = [0, 1, 2];

/**
 * An event source for Transmit's client that never gives up. It reads the stream with fetch, since a new
 * EventSource cannot send the last id, which may be too long for a URL and does not belong in access logs.
 */
export class ResumingEventSource extends EventTarget {
  readyState = CONNECTING;
  /** @type {string | null} the name of the relay that serves the stream */
  replica = null;

  #credentials;
  #lastEventId = "";
  #redialer = new Redialer((signal) => void this.#dial(signal), () => this.#lost());

  /**
   * @param {string | URL} url
   * @param {EventSourceInit} [options]
   */
  constructor(url, options) {
    super();
    this.url = String(url);
    this.#credentials = /** @type {RequestCredentials} */ (options?.withCredentials ? "include" : "same-origin");
    this.#redialer.start();
  }

  close() {
    this.readyState = CLOSED;
    this.#redialer.stop();
  }

  /** @param {AbortSignal} signal */
  async #dial(signal) {
    const headers = { Accept: "text/event-stream", ...(this.#lastEventId && { "Last-Event-ID": this.#lastEventId }) };
    try {
      const response = await fetch(this.url, { headers, signal, credentials: this.#credentials, cache: "no-store" });
      if (response.ok && response.body && response.headers.get("Content-Type")?.startsWith(headers.Accept)) {
        this.replica = response.headers.get("X-Tidewire-Replica");
        await this.#read(response.body.pipeThrough(new TextDecoderStream()).getReader(), signal);
      }
    } catch {
      // Every failure has the same remedy, and the browser's console has the cause.
    }
    if (!signal.aborted) this.#redialer.lost();
  }

  /**
   * An event that is cut short is dropped, and so is its id.
   * @param {ReadableStreamDefaultReader<string>} reader
   * @param {AbortSignal} signal
   */
  async #read(reader, signal) {
    // Only relays send ids. An app that serves the stream itself may never ping.
    let pinging = false;
    let rest = "";
    /** @type {Record<string, string>} */
    let fields = {};
    for (let chunk; !(chunk = await reader.read()).done; ) {
      const lines = chunk.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop() ?? "";
      for (const line of lines) {
        if (signal.aborted) return;
        const [, name, value] = /** @type {string[]} */ (/^([^:\r]*):? ?([^\r]*)/.exec(line));
        if (name) {
          fields[name] = value;
        } else if (value) {
          this.#opened();
        } else {
          pinging ||= "id" in fields;
          this.#dispatch(fields);
          fields = {};
        }
      }
      if (!signal.aborted) this.#redialer.heard(pinging || !!this.replica);
    }
  }

  /** A stream starts with a comment. A relay that sheds load answers 200 too, but sends none. */
  #opened() {
    if (this.readyState !== CONNECTING) return;
    this.readyState = OPEN;
    this.dispatchEvent(new Event("open"));
  }

  /** @param {Record<string, string>} fields */
  #dispatch({ id = this.#lastEventId, event = "message", data }) {
    this.#lastEventId = id;
    if (!data) return;
    this.dispatchEvent(new MessageEvent(event, { data, lastEventId: id }));
    if (data.startsWith(GAP_EVENT)) reportGap(JSON.parse(data).payload);
  }

  /** The client closes for good at its sixth error in a row, so it is told once for each outage. */
  #lost() {
    if (this.readyState !== OPEN) return;
    this.readyState = CONNECTING;
    this.dispatchEvent(new Event("error"));
  }
}
