import { Transmit } from "@adonisjs/transmit-client";
import { createConsumer } from "@rails/actioncable";
import { resuming } from "../../../examples/adonis/resources/js/resume.js";
import { Pane } from "./pane.js";

// Both clients send this, so that the demo's ingress can keep them on different replicas.
const uid = crypto.randomUUID();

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

/**
 * @param {Pane} pane
 * @returns {[channel: string, handler: (message: any) => void][]}
 */
const channelsOf = (pane) => [
  ["demo/chat", (message) => pane.addMessage(message)],
  ["demo/tokens", (token) => onToken(pane, token)],
];

/** @param {Pane} pane */
function connectActionCable(pane) {
  const consumer = createConsumer(`/cable?uid=${uid}`);
  for (const [channel, received] of channelsOf(pane)) {
    consumer.subscriptions.create(
      { channel: "$pubsub", stream_name: channel },
      {
        received,
        connected: () => pane.subscribed(channel, Reflect.get(consumer, "connection").webSocket.replica),
        disconnected: () => pane.disconnected(),
      },
    );
  }
}

/** @param {Pane} pane */
function connectTransmit(pane) {
  const options = resuming();
  /** @type {EventSource} */
  let source;
  const transmit = new Transmit({
    ...options,
    baseUrl: location.origin,
    uidGenerator: () => uid,
    eventSourceFactory: (url, init) => (source = options.eventSourceFactory(url, init)),
    onSubscription: (channel) => source.readyState === EventSource.OPEN && pane.subscribed(channel, Reflect.get(source, "replica")),
  });
  transmit.on("disconnected", () => pane.disconnected());
  for (const [channel, handler] of channelsOf(pane)) {
    const subscription = transmit.subscription(channel);
    subscription.onMessage(handler);
    void subscription.create();
  }
}

// While only one replica is ready, both clients are on it.
function showReplicas() {
  const shared = cable.replica && cable.replica === transmit.replica;
  /** @type {Element} */ (document.getElementById("replicas")).textContent = shared ? "one replica for now" : "two replicas";
}

const cable = new Pane("cable", "Action Cable", "@rails/actioncable over WebSocket", showReplicas);
const transmit = new Pane("transmit", "Transmit", "@adonisjs/transmit-client over SSE", showReplicas);
connectActionCable(cable);
connectTransmit(transmit);
