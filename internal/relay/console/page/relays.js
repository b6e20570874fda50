/**
 * A status.Relay, with what the page works out.
 * @typedef {object} Relay
 * @property {string} replica
 * @property {string} version
 * @property {string} startedAt
 * @property {string} at
 * @property {string} state
 * @property {number} connections
 * @property {number} subscriptions
 * @property {number} deliveries
 * @property {number} lagSeconds
 * @property {number} [perSecond] Deliveries, once two reports have been seen.
 */

/** @type {Map<string, Relay>} */
let previous = new Map()

/** @param {Relay} relay */
const identity = (relay) => `${relay.replica} ${relay.startedAt}`

/**
 * @param {string} from
 * @param {string} to
 */
export const secondsBetween = (from, to) => (Date.parse(to) - Date.parse(from)) / 1000

/**
 * Whether a relay's figures are current.
 * @param {Relay} relay
 */
export const reports = (relay) => relay.state !== 'Not reporting'

/**
 * Adds each relay's rate of deliveries.
 * @param {Relay[]} reported
 * @returns {Relay[]}
 */
export function track(reported) {
  const relays = reported.map(withRate)
  previous = new Map(relays.map((relay) => [identity(relay), relay]))
  return relays
}

/** @param {Relay} relay */
function withRate(relay) {
  const before = previous.get(identity(relay))
  if (!before) return relay
  const elapsed = secondsBetween(before.at, relay.at)
  return { ...relay, perSecond: elapsed > 0 ? (relay.deliveries - before.deliveries) / elapsed : before.perSecond }
}
