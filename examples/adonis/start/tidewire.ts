// Preload this file after those that call transmit.authorize.
import router from '@adonisjs/core/services/router'
import transmit from '@adonisjs/transmit/services/main'
import { enqueue } from '../app/services/transport.ts'

// Transmit opens a channel that matches no rule. The first match wins, so this closes only those.
transmit.authorize('*', () => false)

// Tidewire's webhook. It brings the user's cookies, so the rules see the same ctx.auth as before.
router.post('/transmit/authorize', async (ctx) => {
  // The parsed body has been trimmed, and the name to judge is the one that will be read.
  const { channel } = JSON.parse(ctx.request.raw() ?? '{}') as { channel?: unknown }
  const allowed = typeof channel === 'string' && (await transmit.getManager().verifyAccess(channel, ctx))
  return allowed ? ctx.response.noContent() : ctx.response.forbidden()
})

// Transmit's own never leaves the process.
transmit.broadcastExcept = (channel, payload, except) => void enqueue({ channel, payload, except })
