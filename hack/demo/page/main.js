import { Transmit } from "@adonisjs/transmit-client";
import { createCable } from "@anycable/web";
import { Pane } from "./pane.js";

/** @type {Set<Pane>} */
const subscribed = new Set();
let lastSkipped = -1;

/**
 * The clients subscribe at different moments. Both count from the same token, so that their totals agree.
 * @param {Pane} pane
 * @param {{n: number, text: string}} token
 */
function onToken(pane, token) {
  if (subscribed.size < 2) {
    subscribed.add(pane);
    lastSkipped = Math.max(lastSkipped, token.n);
  }
  if (token.n > lastSkipped) pane.addToken(token);
}

/** @param {Pane} pane */
function connectActionCable(pane) {
  const cable = createCable(`ws://${location.host}/cable`, { protocol: "actioncable-v1-ext-json" });
  cable.transport.on("data", (text) => {
    const frame = JSON.parse(text);
    if (frame.type === "welcome") pane.connected(frame.replica);
  });
  cable.on("disconnect", () => pane.disconnected());
  cable.streamFrom("demo/chat").on("message", (message) => pane.addMessage(message));
  cable.streamFrom("demo/tokens").on("message", (token) => onToken(pane, token));
}

/** @param {Pane} pane */
async function connectTransmit(pane) {
  const transmit = new Transmit({
    baseUrl: location.origin,
    maxReconnectAttempts: Infinity,
    eventSourceFactory(url, options) {
      const source = new EventSource(url, options);
      source.addEventListener("replica", (event) => pane.connected(event.data));
      source.addEventListener("error", () => pane.disconnected());
      return source;
    },
  });
  const chat = transmit.subscription("demo/chat");
  const tokens = transmit.subscription("demo/tokens");
  chat.onMessage((message) => pane.addMessage(message));
  tokens.onMessage((token) => onToken(pane, token));
  await chat.create();
  await tokens.create();
}

connectActionCable(new Pane("cable", "Action Cable", "@anycable/web over WebSocket"));
await connectTransmit(new Pane("transmit", "Transmit", "@adonisjs/transmit-client over SSE"));
