// Runs many stock clients on the scripts that relays serve, for test/support/npm.
import { Transmit } from '@adonisjs/transmit-client'
import ActionCable from '@rails/actioncable'
import WebSocket from 'ws'
import { resuming } from '../../internal/protocol/browser/dist/transmit.js'
import { serve } from './rpc.js'

// What the scripts and Action Cable's connection monitor need of a page.
const page = new EventTarget()
for (const method of ['addEventListener', 'removeEventListener', 'dispatchEvent']) globalThis[method] = page[method].bind(page)
Object.assign(globalThis, {
  WebSocket,
  CloseEvent: Event,
  document: Object.assign(new EventTarget(), { visibilityState: 'visible', cookie: '', querySelectorAll: () => [] }),
})
ActionCable.adapters.WebSocket = (await import('../../internal/protocol/browser/dist/module.js')).ResumingWebSocket

/** @type {{subscribes: number, numbers: number[], longestPauseMs: number}[]} */
const members = []

/** @type {Record<string, (url: string, channel: string, subscribed: () => void, received: (n: number) => void) => void>} */
const joiners = {
  actioncable(url, channel, connected, received) {
    const consumer = ActionCable.createConsumer(`${url.replace('http', 'ws')}/cable`)
    consumer.subscriptions.create({ channel: '$pubsub', stream_name: channel }, { connected, received })
  },
  transmit(baseUrl, channel, onSubscription, received) {
    const subscription = new Transmit({ baseUrl, onSubscription, ...resuming() }).subscription(channel)
    subscription.onMessage(received)
    void subscription.create()
  },
}

serve({
  join({ kind, url, channel, count }) {
    while (count-- > 0) {
      const member = { subscribes: 0, numbers: [], longestPauseMs: 0 }
      let lastAt
      members.push(member)
      joiners[kind](url, channel, () => member.subscribes++, (n) => {
        const now = performance.now()
        member.numbers.push(n)
        member.longestPauseMs = Math.max(member.longestPauseMs, now - (lastAt ?? now))
        lastAt = now
      })
    }
  },
  members: () => members,
  least: () => ({
    subscribes: Math.min(...members.map(({ subscribes }) => subscribes)),
    last: Math.min(...members.map(({ numbers }) => numbers.at(-1) ?? 0)),
  }),
})
