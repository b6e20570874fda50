const shown = 20;
const state = /** @type {HTMLElement} */ (document.querySelector("#state"));
const messages = /** @type {HTMLElement} */ (document.querySelector("#messages"));

const source = new EventSource("/events?stream=hello");
source.addEventListener("open", () => (state.textContent = "Connected."));
source.addEventListener("error", () => (state.textContent = "The relay cannot be reached."));
source.addEventListener("message", (/** @type {MessageEvent<string>} */ event) => {
  messages.prepend(Object.assign(document.createElement("li"), { textContent: event.data }));
  messages.children[shown]?.remove();
});
