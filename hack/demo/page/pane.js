import { Tally } from "./tally.js";

const SHOWN_TOKENS = 1000;
const SHOWN_MESSAGES = 100;
const CHANNELS = 2;
const MESSAGE_CHARACTERS = 1000;
const SEND_TIMEOUT_MS = 10_000;

/** What one client sees. */
export class Pane {
  /** @type {string | undefined} the replica that serves the client, once it has all its channels there */
  replica;

  #root = /** @type {HTMLElement} */ (document.querySelector("template")?.content.firstElementChild?.cloneNode(true));
  #tally = new Tally();
  #connections = 0;
  /** @type {Set<string>} */
  #channels = new Set();
  #onMove;

  /**
   * @param {string} id
   * @param {string} title
   * @param {string} client
   * @param {() => void} onMove called when the replica changes
   */
  constructor(id, title, client, onMove) {
    this.#root.id = id;
    this.#onMove = onMove;
    this.#find("h2").textContent = title;
    this.#find(".package").textContent = client;
    this.#find("form").addEventListener("submit", (event) => this.#send(event));
    for (const change of ["online", "offline"]) addEventListener(change, () => this.#showState());
    document.querySelector("main")?.append(this.#root);
  }

  /**
   * An open connection proves nothing, so the pane waits for each of its channels.
   * @param {string} channel
   * @param {string} replica
   */
  subscribed(channel, replica) {
    if (this.#channels.add(channel).size < CHANNELS) return;
    this.#channels.clear();
    this.replica = replica;
    this.#show("reconnects", this.#connections++);
    this.#showState();
  }

  disconnected() {
    this.#channels.clear();
    this.replica = undefined;
    this.#showState();
  }

  #showState() {
    const replica = navigator.onLine && this.replica;
    this.#root.classList.toggle("connected", !!replica);
    this.#find(".replica").textContent = replica || (navigator.onLine ? "reconnecting" : "offline");
    this.#onMove();
  }

  /** @param {{n: number, text: string}} token */
  addToken({ n, text }) {
    this.#tally.count(n);
    for (const count of /** @type {const} */ (["received", "lost", "duplicated"])) this.#show(count, this.#tally[count]);
    const tokens = this.#find(".tokens");
    tokens.append(text);
    // Dropping many at once keeps the lines from shifting with every word.
    if (tokens.childNodes.length > SHOWN_TOKENS) tokens.replaceChildren(...[...tokens.childNodes].slice(SHOWN_TOKENS / 2));
  }

  /** @param {{text: string}} message */
  addMessage({ text }) {
    const messages = this.#find(".messages");
    messages.append(Object.assign(document.createElement("li"), { textContent: text }));
    if (messages.children.length > SHOWN_MESSAGES) messages.firstElementChild?.remove();
    messages.scrollTop = messages.scrollHeight;
  }

  /** @param {SubmitEvent} event */
  async #send(event) {
    event.preventDefault();
    const input = /** @type {HTMLInputElement} */ (this.#find("input"));
    const button = /** @type {HTMLButtonElement} */ (this.#find("button"));
    const text = input.value;
    if (!text.trim()) return;
    // The field is emptied now, so that what is typed during the send stays.
    input.value = this.#find(".problem").textContent = "";
    Object.assign(button, { disabled: true, textContent: "Sending" });
    const problem = await publish(text);
    Object.assign(button, { disabled: false, textContent: "Send" });
    if (!problem) return;
    input.value = text + input.value;
    this.#find(".problem").textContent = problem;
  }

  /**
   * @param {string} name
   * @param {number} count
   */
  #show(name, count) {
    const element = this.#find(`.${name}`);
    element.textContent = count.toLocaleString("en");
    element.classList.toggle("nonzero", count > 0);
  }

  /** @param {string} selector */
  #find(selector) {
    return /** @type {HTMLElement} */ (this.#root.querySelector(selector));
  }
}

/**
 * Returns what went wrong, if anything did.
 * @param {string} text
 */
async function publish(text) {
  const length = [...text].length;
  if (length > MESSAGE_CHARACTERS) {
    return `Not sent: this is ${length.toLocaleString("en")} characters, and the limit is ${MESSAGE_CHARACTERS.toLocaleString("en")}.`;
  }
  try {
    const response = await fetch("/messages", { method: "POST", body: text, signal: AbortSignal.timeout(SEND_TIMEOUT_MS) });
    return response.ok ? undefined : `Not sent: ${await response.text()}`;
  } catch {
    return navigator.onLine ? "The demo did not answer. It may have stopped." : "Not sent: you are offline.";
  }
}
