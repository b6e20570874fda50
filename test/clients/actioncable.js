import ActionCable from '@rails/actioncable'
import WebSocket from 'ws'

// The connection monitor watches the tab's visibility.
globalThis.addEventListener = globalThis.removeEventListener = () => {}
globalThis.document = { visibilityState: 'visible', cookie: '' }

// The package has one WebSocket class for all consumers. Each evaluates its URL just before it
// constructs a socket, which tells us whose socket that is.
let opening

ActionCable.adapters.WebSocket = class extends WebSocket {
  constructor(url, protocols) {
    const { headers, report } = opening
    super(url, protocols, { headers })
    this.on('message', (data) => {
      const frame = JSON.parse(data)
      if (frame.type === 'welcome') report('connected')
      if (frame.type === 'disconnect') report('told', frame.reason)
    })
    this.on('close', (code) => report('disconnected', code))
  }
}

/**
 * @param {import('./driver.js').Options} options
 * @param {import('./driver.js').Report} report
 * @returns {import('./driver.js').Client}
 */
export function openActionCable({ url, headers }, report) {
  const consumer = ActionCable.createConsumer(() => {
    opening = { headers, report }
    return url
  })
  consumer.connect()
  return {
    close: () => void consumer.disconnect(),
    subscribe(identifier, report) {
      const subscription = consumer.subscriptions.create(JSON.parse(identifier), {
        connected: () => report('connected'),
        disconnected: () => report('disconnected'),
        rejected: () => report('rejected'),
        received: (message) => report('message', message),
      })
      return {
        unsubscribe: () => void subscription.unsubscribe(),
        perform(action, data) {
          if (!subscription.perform(action, data ?? {})) throw new Error('the connection is not open')
        },
      }
    },
  }
}
