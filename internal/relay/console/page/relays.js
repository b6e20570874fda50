/**
 * A status.Relay, with what the page works out.
 * @typedef {object} Relay
 * @property {string} replica
 * @property {string} version
 * @property {string} startedAt
 * @property {string} at
 * @property {boolean} draining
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
 * Lists this relay as it is now, then the others as they last described themselves.
 * @param {Relay} self
 * @param {Relay[]} shared
 * @returns {Relay[]}
 */
export function track(self, shared) {
  const relays = [self, ...shared.filter((relay) => identity(relay) !== identity(self))].map(withRate)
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
