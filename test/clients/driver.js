// Runs any number of real clients for test/support/npm.
import { openActionCable } from './actioncable.js'
import { openAnyCable } from './anycable.js'
import { emit, serve } from './rpc.js'
import { openTransmit } from './transmit.js'

/**
 * @typedef {object} Options
 * @property {string} kind
 * @property {string} url
 * @property {Record<string, string>} [headers]
 * @property {string} [postURL]
 * @property {string} [uid]
 * @property {number} [retryMs]
 * @property {number} [clockAhead]
 * @property {object} [cable]
 *
 * @typedef {(name: string, data?: unknown) => void} Report
 *
 * @typedef {object} Client
 * @property {(channel: string, report: Report) => Record<string, Function>} subscribe
 * @property {() => void} close
 * @property {(url: string) => void} [postTo]
 */

const openers = {
  actioncable: openActionCable,
  anycable: openAnyCable,
  'anycable-extended': openAnyCable,
  transmit: openTransmit,
}

/** Clients and subscriptions, by the handle that Go chose. */
const objects = new Map()

/** @type {(handle: number) => Report} */
const reporter = (handle) => (name, data) => emit({ handle, name, data })

const trueNow = Date.now

serve({
  open({ handle, options }) {
    if (options.clockAhead) Date.now = () => trueNow() + options.clockAhead * 1000
    objects.set(handle, openers[options.kind](options, reporter(handle)))
  },
  subscribe({ handle, client, channel }) {
    objects.set(handle, objects.get(client).subscribe(channel, reporter(handle)))
  },
  invoke({ handle, method, args }) {
    const object = objects.get(handle)
    if (!object[method]) throw new Error(`this kind of client has no ${method}`)
    return object[method](...(args ?? []))
  },
})
