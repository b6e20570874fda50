// A page on one of Action Cable's stock clients, which the import map calls "client". It shows what the
// streams in its body bring, and keeps what else happens in `events`.
import * as exported from 'client'

/** @type {string[]} */
const events = (window.events = [])
document.addEventListener('tidewire:gap', ({ detail }) => events.push(`gap:${detail.reason}`))
document.addEventListener('securitypolicyviolation', ({ violatedDirective }) => events.push(violatedDirective))

// Version 6.1 is not a module, and sets a global.
const client = (window.client = window.ActionCable ?? exported)
const consumer = (window.consumer = await (client.cable?.getConsumer() ?? client.createConsumer()))

// turbo-rails does this itself.
for (const source of client.cable ? [] : document.querySelectorAll('turbo-cable-stream-source')) {
  consumer.subscriptions.create(
    { channel: source.getAttribute('channel'), signed_stream_name: source.getAttribute('signed-stream-name') },
    {
      connected: () => source.setAttribute('connected', ''),
      disconnected: () => source.removeAttribute('connected'),
      received(html) {
        const [, target, text] = /target="(\w+)"><template>(.*)<\/template>/.exec(html)
        document.getElementById(target).append(text)
      },
    },
  )
}

/**
 * Subscribes to the app's RoomChannel. The subscription's `seen` has its callbacks and messages.
 * @param {string} room
 * @param {{consumer?: typeof consumer, onConnected?: (subscription: object) => void}} [options]
 */
window.join = (room, options = {}) => {
  const seen = []
  const subscription = (options.consumer ?? consumer).subscriptions.create(
    { channel: 'RoomChannel', room },
    {
      seen,
      connected() {
        seen.push('connected')
        options.onConnected?.(subscription)
      },
      disconnected: ({ willAttemptReconnect }) => seen.push(willAttemptReconnect ? 'disconnected' : 'ended'),
      rejected: () => seen.push('rejected'),
      received: (message) => seen.push(String(message.n ?? message.text ?? message)),
    },
  )
  return subscription
}
