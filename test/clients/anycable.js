import { createCable, SubscriptionRejectedError } from '@anycable/core'
import WebSocket from 'ws'

/**
 * @param {import('./driver.js').Options} options
 * @param {import('./driver.js').Report} report
 * @returns {import('./driver.js').Client}
 */
export function openAnyCable({ kind, url, headers, retryMs, cable: extra }, report) {
  const cable = createCable(url, {
    protocol: kind === 'anycable-extended' ? 'actioncable-v1-ext-json' : 'actioncable-v1-json',
    websocketImplementation: WebSocket,
    // As in a browser, each frame is an event of its own.
    websocketOptions: { headers, allowSynchronousEvents: false },
    reconnectStrategy: retryMs ? () => retryMs : undefined,
    ...extra,
  })
  cable.on('connect', () => report('connected'))
  cable.on('disconnect', (error) => report('disconnected', error?.reason))
  cable.on('close', (error) => report('closed', error?.reason))
  // A failure is reported by those events.
  cable.connect().catch(() => {})
  return {
    close: () => cable.disconnect(),
    subscribe(identifier, report) {
      const { channel: name, ...params } = JSON.parse(identifier)
      const channel = cable.subscribeTo(name, params)
      channel.on('connect', () => report('connected'))
      channel.on('disconnect', () => report('disconnected'))
      channel.on('close', (error) =>
        report(error instanceof SubscriptionRejectedError ? 'rejected' : 'closed', error?.message),
      )
      channel.on('message', (message) => report('message', message))
      channel.on('presence', (change) => report('presence', change))
      channel.on('info', ({ type }) => report(type))
      return {
        unsubscribe: () => channel.disconnect(),
        perform: (action, data) => channel.perform(action, data ?? {}),
        whisper: (data) => channel.whisper(data),
        join: (id, info) => channel.presence.join(id, info),
        leave: () => channel.presence.leave(),
        presence: () => channel.presence.info(),
      }
    },
  }
}
