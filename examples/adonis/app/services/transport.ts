import { randomUUID } from 'node:crypto'
import { setTimeout } from 'node:timers/promises'
import logger from '@adonisjs/core/services/logger'
import db from '@adonisjs/lucid/services/db'
import type { Transport } from '@boringnode/bus/types/main'
import { type Message, publish } from './publish.ts'

let queue = Promise.resolve()

/** Nobody awaits `transmit.broadcast`, so a queue keeps its messages in order. */
export function enqueue({ channel, payload, except }: Message): Promise<void> {
  // A copy, since the caller may go on changing its object.
  const message = { channel, payload: JSON.parse(JSON.stringify(payload ?? null)), except, key: randomUUID() }
  return (queue = queue.then(() => send(message)))
}

async function send(message: Message, attempts = 30): Promise<void> {
  try {
    await publish(db, message)
  } catch (error) {
    // PostgreSQL's class 22 is bad input, which waiting does not mend.
    const { code } = error as { code?: string }
    if (attempts === 1 || code?.startsWith('22')) {
      return logger.error({ channel: message.channel, code }, 'a broadcast did not reach Tidewire')
    }
    await setTimeout(1000)
    await send(message, attempts - 1)
  }
}

/** Sends `transmit.broadcast` to Tidewire. Nothing comes back, since the app holds no streams. */
export const transport: Transport = {
  publish: (_, message) => enqueue(message as unknown as Message),
  disconnect: () => queue,
  setId: () => transport,
  onReconnect() {},
  async subscribe() {},
  async unsubscribe() {},
}
