const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 })
const tenths = new Intl.NumberFormat('en', { maximumFractionDigits: 1 })

/** @param {number | undefined} value */
export function amount(value) {
  if (value === undefined) return '–'
  return (value < 10 ? tenths : whole).format(value)
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds === 0) return '0 s'
  if (seconds < 1) return `${amount(seconds * 1000)} ms`
  if (seconds < 120) return `${amount(seconds)} s`
  if (seconds < 7200) return `${amount(seconds / 60)} min`
  if (seconds < 172_800) return `${amount(seconds / 3600)} h`
  return `${amount(seconds / 86_400)} d`
}
