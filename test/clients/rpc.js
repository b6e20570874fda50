// The JSON lines that test/support/node speaks: {id, op, args} in; {id, result}, {id, error} or {event} out.
import { createInterface } from 'node:readline'

/** @param {object} line */
const write = (line) => process.stdout.write(`${JSON.stringify(line)}\n`)

/** @param {object} event */
export const emit = (event) => write({ event })

/**
 * Answers requests, concurrently, until standard input ends.
 * @param {Record<string, (args: any) => unknown>} operations
 */
export function serve(operations) {
  createInterface({ input: process.stdin })
    .on('line', async (line) => {
      const { id, op, args } = JSON.parse(line)
      try {
        write({ id, result: await operations[op](args) })
      } catch (error) {
        write({ id, error: error?.message || String(error) })
      }
    })
    .on('close', () => process.exit())
}
