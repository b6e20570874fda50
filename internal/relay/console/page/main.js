import { Chart } from './chart.js'
import { amount, duration } from './format.js'
import { reports, secondsBetween, track } from './relays.js'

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
const name = (text) => element('bdi', [text])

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
  const headings = document.querySelectorAll(`${section} th`)
  while (body.rows.length > rows.length) body.deleteRow(-1)
  for (const [i, cells] of rows.entries()) {
    const row = body.rows[i] ?? body.insertRow()
    for (const [j, contents] of cells.entries()) {
      const cell = row.cells[j] ?? row.insertCell()
      // On a narrow screen, each figure shows its own heading.
      cell.dataset.heading = headings[j].textContent
      update(cell, [contents].flat())
    }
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

/** @param {string} state A relay's or a consumer's, as package console names it. */
function stateBadge(state) {
  if (['Delivering', 'Valid'].includes(state)) return badge(state, 'good')
  return badge(state, ['Starting', 'Draining', 'Unknown', 'Behind', 'Holds retention'].includes(state) ? 'warn' : 'bad')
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

/** @param {{status: any, relays: Relay[], channels: any[], consumers: any[]}} state As package console encodes it. */
function render({ status, relays: reported, channels, consumers }) {
  const { log, config, problem } = status
  const relays = track(reported)
  const [self] = relays
  plot(relays.filter(reports), !problem && log.head > 0)
  document.body.dataset.stale = problem ? 'cluster' : ''

  show('#replica', self.replica)
  show('#window', config.lateCommitWindow)
  show('#log', `Log position ${amount(status.position)} · open gaps ${amount(log.openGaps)} · `,
    `polling every ${config.pollingInterval} · retention ${config.retention}`)
  showHealth(stateBadge(self.state), [
    problem && `${problem.reason}: ${problem.message}. The cluster's figures are the last ones known.`,
    config.error && `The last good settings stay in force: ${config.error}`,
    log.upkeepError && `Upkeep fails: ${log.upkeepError}`,
    ...Object.entries(status.undeliverable ?? {}).map(([cause, { count, lastId, lastAt }]) =>
      secondsBetween(lastAt, self.at) < 600 ? `Rows not delivered (${cause}): ${amount(count)}, the last with id ${lastId}.` : ''),
  ])

  fill('#replicas', relays.map((relay, i) => [
    i === 0 ? [name(relay.replica), element('small', ['This relay'], 'own')] : name(relay.replica),
    stateBadge(relay.state),
    relay.version,
    ...[
      duration(secondsBetween(relay.startedAt, relay.at)),
      amount(relay.connections),
      amount(relay.subscriptions),
      amount(relay.perSecond),
      duration(relay.lagSeconds),
    ].map((figure) => (reports(relay) ? figure : '–')),
  ]))
  fill('#channels', channels.map(({ channel, subscribers, perSecond, deliveries }) => [
    name(channel), amount(subscribers), amount(perSecond), amount(deliveries),
  ]))
  fill('#publishers', (log.publishers ?? []).map(({ application = '–', user = '–', pid, prepared, openSeconds }) => [
    name(application), name(user), prepared ? ['prepared ', name(prepared)] : `pid ${pid}`, duration(openSeconds),
  ]))
  fill('#consumers', consumers.map((consumer) => [
    name(consumer.name),
    stateBadge(consumer.state),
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
