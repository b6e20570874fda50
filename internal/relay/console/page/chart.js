import { duration } from './format.js'

/** @typedef {{at: number, cluster?: number, own?: number}} Point `at` is in seconds. */

// The time axis widens in steps, so that a page that has just opened is not nearly empty.
const SPANS = [30, 60, 120, 300]
// A longer silence, as in an outage or a hidden tab, breaks the line.
const LONGEST_STEP = 10

/** One figure over time, for the cluster and for this relay. */
export class Chart {
  /** @type {Point[]} */
  #points = []
  #section
  #format
  #calm

  /**
   * @param {string} selector
   * @param {(value: number) => string} format
   * @param {{clusterLabel?: string, calm?: number}} [options] Values below `calm` never fill the chart.
   */
  constructor(selector, format, { clusterLabel, calm = 1 } = {}) {
    this.#section = document.querySelector(selector)
    this.#format = format
    this.#calm = calm
    this.#section.append(document.querySelector('#chart').content.cloneNode(true))
    if (clusterLabel) this.#find('.cluster dt').textContent = clusterLabel
  }

  /** @param {Point} point */
  add(point) {
    this.#points = [...this.#points.filter(({ at }) => point.at - at <= SPANS.at(-1)), point]
    const span = SPANS.find((seconds) => seconds >= point.at - this.#points[0].at)
    const ceiling = roundUp(Math.max(this.#calm, ...this.#points.flatMap(({ cluster = 0, own = 0 }) => [cluster, own])))
    this.#find('.ceiling').textContent = this.#format(ceiling)
    this.#find('.since').textContent = `${duration(span)} ago`

    for (const series of ['cluster', 'own']) {
      const runs = unbroken(this.#points.filter((past) => past[series] !== undefined)).map((run) =>
        run.map((past) => [1 - (point.at - past.at) / span, 1 - past[series] / ceiling]),
      )
      this.#find(`.${series} dd`).textContent = point[series] === undefined ? '–' : this.#format(point[series])
      this.#find(`path.${series}`).setAttribute('d', runs.map(line).join(''))
      if (series === 'cluster') this.#find('.area').setAttribute('d', runs.map(area).join(''))
    }
  }

  /** @param {string} selector */
  #find(selector) {
    return this.#section.querySelector(selector)
  }
}

/** @param {number[][]} run */
const line = (run) => `M${run.join('L')}`
/** @param {number[][]} run */
const area = (run) => `${line(run)}V1H${run[0][0]}Z`

/** @param {Point[]} points */
function unbroken(points) {
  const runs = []
  for (const [i, point] of points.entries()) {
    if (i === 0 || point.at - points[i - 1].at > LONGEST_STEP) runs.push([])
    runs.at(-1).push(point)
  }
  return runs
}

/** @param {number} highest */
function roundUp(highest) {
  const unit = 10 ** Math.floor(Math.log10(highest))
  return unit * [2, 3, 4, 6, 8, 10, 20].find((step) => step * unit > highest)
}
