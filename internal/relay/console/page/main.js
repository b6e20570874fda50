import { Chart } from './chart.js'
import { amount, duration } from './format.js'
import { secondsBetween, track } from './relays.js'

/** @typedef {import('./relays.js').Relay} Relay */
/** @typedef {string | Node} Content A string is always shown as text. */

const connections = new Chart('#connections', amount)
const throughput = new Chart('#throughput', amount)
const lag = new Chart('#lag', duration, { clusterLabel: 'Worst in the cluster', calm: 0.09 })

/**
 * @param {string} tag
 * @param {Content[]} contents
 */
function element(tag, contents, className = '') {
  const created = Object.assign(document.createElement(tag), { className })
  created.append(...contents)
  return created
}

/**
 * @param {string} text
 * @param {'good' | 'warn' | 'bad'} tone
 */
const badge = (text, tone) => element('span', [text], `badge ${tone}`)

/**
 * Keeps a name's right-to-left marks from turning its neighbours round.
 * @param {string} text
 */
const name = (text) => Object.assign(element('bdi', [text]), { title: text })

/**
 * Leaves alone what has not changed, so that a name can be selected and copied.
 * @param {Element} parent
 * @param {Content[]} contents
 */
function update(parent, contents) {
  const next = element(parent.localName, contents)
  if (next.textContent !== parent.textContent) parent.replaceChildren(...next.childNodes)
}

/**
 * @param {string} selector
 * @param {...Content} contents
 */
const show = (selector, ...contents) => update(document.querySelector(selector), contents)

/**
 * @param {string} section
 * @param {(Content | Content[])[][]} rows
 */
function fill(section, rows) {
  const body = document.querySelector(`${section} tbody`)
  while (body.rows.length > rows.length) body.deleteRow(-1)
  for (const [i, cells] of rows.entries()) {
    const row = body.rows[i] ?? body.insertRow()
    cells.forEach((cell, j) => update(row.cells[j] ?? row.insertCell(), [cell].flat()))
  }
}

/**
 * @param {Node} health
 * @param {(string | undefined)[]} problems
 */
function showHealth(health, problems) {
  show('#health', health)
  show('#problems', ...problems.filter(Boolean).map((problem) => element('li', [problem])))
}

/** @param {{ready: boolean, draining: boolean, problem?: object}} status */
function relayState({ ready, draining, problem }) {
  if (problem) return badge('Not delivering', 'bad')
  if (draining) return badge('Draining', 'warn')
  return ready ? badge('Delivering', 'good') : badge('Starting', 'warn')
}

/** @param {{valid: boolean, holdsRetention: boolean}} consumer */
function consumerState({ valid, holdsRetention }) {
  if (!valid) return badge('Cursor lost', 'bad')
  return holdsRetention ? badge('Holds retention', 'warn') : badge('Valid', 'good')
}

/**
 * @param {Relay[]} relays This relay comes first.
 * @param {boolean} clusterIsKnown
 */
function plot(relays, clusterIsKnown) {
  const sum = (...values) => values.reduce((a, b) => a + b)
  for (const [chart, figure, combine] of [
    [connections, 'connections', sum],
    [throughput, 'perSecond', sum],
    [lag, 'lagSeconds', Math.max],
  ]) {
    const values = relays.map((relay) => relay[figure])
    const complete = clusterIsKnown && !values.includes(undefined)
    chart.add({ at: performance.now() / 1000, own: values[0], cluster: complete ? combine(...values) : undefined })
  }
}

/** @param {{status: any, self: Relay, channels: any[]}} state As package console encodes it. */
function render({ status, self, channels }) {
  const { log, config, problem } = status
  const relays = track(self, log.relays ?? [])
  plot(relays, !problem && log.head > 0)
  document.body.dataset.stale = problem ? 'cluster' : ''

  show('#replica', self.replica)
  show('#window', config.lateCommitWindow)
  show('#log', `Log position ${amount(status.position)} · open gaps ${amount(log.openGaps)} · `,
    `polling every ${config.pollingInterval} · retention ${config.retention}`)
  showHealth(relayState(status), [
    problem && `${problem.reason}: ${problem.message}. The cluster's figures are the last ones known.`,
    config.error && `The last good settings stay in force: ${config.error}`,
    log.upkeepError && `Upkeep fails: ${log.upkeepError}`,
    ...Object.entries(status.undeliverable ?? {}).map(([cause, { count, lastId, lastAt }]) =>
      secondsBetween(lastAt, self.at) < 600 ? `Rows not delivered (${cause}): ${amount(count)}, the last with id ${lastId}.` : ''),
  ])

  fill('#replicas', relays.map((relay, i) => [
    i === 0 ? [name(relay.replica), element('small', ['This relay'], 'own')] : name(relay.replica),
    relayState(i === 0 ? status : { ready: true, draining: relay.draining }),
    relay.version,
    duration(secondsBetween(relay.startedAt, relay.at)),
    amount(relay.connections),
    amount(relay.subscriptions),
    amount(relay.perSecond),
    duration(relay.lagSeconds),
  ]))
  fill('#channels', channels.map(({ channel, subscribers, perSecond, deliveries }) => [
    name(channel), amount(subscribers), amount(perSecond), amount(deliveries),
  ]))
  fill('#publishers', (log.publishers ?? []).map(({ application = '–', user = '–', pid, prepared, openSeconds }) => [
    name(application), name(user), prepared ? ['prepared ', name(prepared)] : `pid ${pid}`, duration(openSeconds),
  ]))
  fill('#consumers', (log.consumers ?? []).map((consumer) => [
    name(consumer.name),
    consumerState(consumer),
    ...(consumer.valid ? [amount(consumer.behind), duration(consumer.lagSeconds)] : ['–', '–']),
  ]))
}

async function fetchState() {
  const response = await fetch('console/state', { signal: AbortSignal.timeout(10_000) })
  if (!response.ok) throw new Error((await response.text()).trim() || response.statusText)
  return response.json()
}

/** @param {Error} error */
function showSilence(error) {
  document.body.dataset.stale = 'all'
  showHealth(badge('No answer', 'bad'), [`These figures are the last ones known: ${error.message}`])
}

function refresh() {
  fetchState().then(render, showSilence).finally(() => setTimeout(refresh, 1000))
}

refresh()
