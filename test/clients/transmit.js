import { Transmit } from '@adonisjs/transmit-client'
import { EventSource } from 'eventsource'

// The package POSTs through the global fetch, after showing the request to a hook.
// The hook notes how to send it, so the package's own HTTP client stays in use.
const senders = new WeakMap()
const nativeFetch = fetch
globalThis.fetch = (request) => senders.get(request)()

/**
 * @param {import('./driver.js').Options} options
 * @param {import('./driver.js').Report} report
 * @returns {import('./driver.js').Client}
 */
export function openTransmit({ url, postURL, headers, uid }, report) {
  /** @type {Map<string, import('./driver.js').Report>} */
  const reporters = new Map()

  /** @param {Request} request */
  function route(request) {
    const { pathname } = new URL(request.url)
    const target = (postURL || url) + pathname
    for (const [name, value] of Object.entries(headers ?? {})) request.headers.set(name, value)
    senders.set(request, async () => {
      const body = await request.text()
      const reportTo = reporters.get(JSON.parse(body).channel)
      try {
        const response = await nativeFetch(target, { method: request.method, headers: request.headers, body })
        if (!response.ok) reportTo('rejected', response.status)
        return response
      } catch (error) {
        reportTo('failed', String(error.cause ?? error))
        throw error
      }
    })
  }

  const transmit = new Transmit({
    baseUrl: url,
    uidGenerator: () => uid,
    eventSourceFactory(url, init) {
      const source = new EventSource(url, {
        ...init,
        fetch: (input, init) => nativeFetch(input, { ...init, headers: { ...init.headers, ...headers } }),
      })
      source.addEventListener('error', ({ code }) => {
        if (source.readyState === EventSource.CLOSED) report('closed', code)
      })
      return source
    },
    beforeSubscribe: route,
    beforeUnsubscribe: route,
    onSubscription: (channel) => reporters.get(channel)('connected'),
    onReconnectFailed: () => report('closed'),
  })
  transmit.on('connected', () => report('connected'))
  transmit.on('disconnected', () => report('disconnected'))

  return {
    close: () => transmit.close(),
    postTo(base) {
      postURL = base
    },
    subscribe(channel, report) {
      const subscription = transmit.subscription(channel)
      reporters.set(channel, report)
      subscription.onMessage((message) => report('message', message))
      void subscription.create()
      return {
        async unsubscribe() {
          await subscription.delete()
          if (!subscription.isDeleted) throw new Error('the unsubscribe did not succeed')
        },
      }
    },
  }
}
