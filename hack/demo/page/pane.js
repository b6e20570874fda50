import { Tally } from "./tally.js";

const SHOWN_TOKENS = 1000;
const SHOWN_MESSAGES = 100;

/** What one client sees. */
export class Pane {
  #root = document.querySelector("template").content.firstElementChild.cloneNode(true);
  #tally = new Tally();
  #connections = 0;

  /**
   * @param {string} id
   * @param {string} title
   * @param {string} client
   */
  constructor(id, title, client) {
    this.#root.id = id;
    this.#find("h2").textContent = title;
    this.#find(".package").textContent = client;
    this.#find("form").addEventListener("submit", (event) => this.#send(event));
    document.querySelector("main").append(this.#root);
  }

  /** @param {string} replica */
  connected(replica) {
    this.#root.classList.add("connected");
    this.#find(".replica").textContent = replica;
    this.#show("reconnects", this.#connections++);
  }

  disconnected() {
    this.#root.classList.remove("connected");
    this.#find(".replica").textContent = "reconnecting";
  }

  /** @param {{n: number, text: string}} token */
  addToken({ n, text }) {
    this.#tally.count(n);
    for (const count of ["received", "lost", "duplicated"]) this.#show(count, this.#tally[count]);
    const tokens = this.#find(".tokens");
    tokens.append(text);
    // Dropping many at once keeps the lines from shifting with every word.
    if (tokens.childNodes.length > SHOWN_TOKENS) tokens.replaceChildren(...[...tokens.childNodes].slice(SHOWN_TOKENS / 2));
  }

  /** @param {{text: string}} message */
  addMessage({ text }) {
    const messages = this.#find(".messages");
    messages.append(Object.assign(document.createElement("li"), { textContent: text }));
    if (messages.children.length > SHOWN_MESSAGES) messages.firstElementChild.remove();
    messages.scrollTop = messages.scrollHeight;
  }

  /** @param {SubmitEvent} event */
  async #send(event) {
    event.preventDefault();
    const input = this.#find("input");
    const response = await fetch("/messages", { method: "POST", body: input.value }).catch(() => undefined);
    if (response?.ok) return event.target.reset();
    input.setCustomValidity(`Not sent: ${response ? await response.text() : "the demo has stopped"}`);
    input.reportValidity();
    input.setCustomValidity("");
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
    return this.#root.querySelector(selector);
  }
}
