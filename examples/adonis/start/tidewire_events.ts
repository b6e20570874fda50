// Brings back getSubscribersFor and the events of transmit.on.
import { setTimeout } from 'node:timers/promises'
import app from '@adonisjs/core/services/app'
import logger from '@adonisjs/core/services/logger'
import db from '@adonisjs/lucid/services/db'
import transmit from '@adonisjs/transmit/services/main'
import { getSubscribersFor } from '../app/services/subscribers.ts'

type Event = { event: string; uid: string; channel: string }
type Hooks = Record<string, (event: Event) => void>

// Transmit's own is synchronous, so each call of it now needs an await.
Object.assign(transmit, { getSubscribersFor })

// Transmit's emitter is private, and fires through the hooks that it hands its manager. The app holds no streams,
// so the manager has nothing else to do than to call them.
Object.assign(transmit.getManager(), {
  createStream: (call: Event & Hooks) => call[call.event === 'connect' ? 'onConnect' : 'onDisconnect'](call),
  subscribe: async (call: Event & Hooks) => call.onSubscribe(call),
})

function emit(event: Event): unknown {
  switch (event.event) {
    case 'connect':
    case 'disconnect':
      return transmit.createStream(event as never)
    case 'subscribe':
    case 'unsubscribe':
      return transmit[event.event](event as never)
    case 'gap':
      return logger.warn('some Transmit events may be missing')
  }
}

/** The app's processes share the consumer, so each event fires in one of them. */
async function emitWaiting(): Promise<number> {
  const { rows } = await db.rawQuery("select payload from tidewire.consume('transmit', 100, array['$$tidewire/who'])")
  for (const { payload } of rows) await emit(payload)
  return rows.length
}

async function follow(): Promise<void> {
  while (!app.isTerminating) {
    const count = await emitWaiting().catch((error: Error) => logger.error({ err: error }, 'cannot read Transmit events'))
    if (!count) await setTimeout(count === 0 ? 200 : 5000, undefined, { ref: false })
  }
}

// An ace command would take events that it has no time to handle.
if (app.getEnvironment() === 'web') void app.ready(() => void follow())
