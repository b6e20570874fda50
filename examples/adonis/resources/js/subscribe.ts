import type { Subscription } from '@adonisjs/transmit-client'

/** `create()` tries once, and resolves even if that failed. This tries for a minute, and tells. */
export async function createWithRetries(subscription: Subscription): Promise<boolean> {
  await subscription.create()
  for (let pause = 1000; !subscription.isCreated && !subscription.isDeleted && pause <= 32_000; pause *= 2) {
    await new Promise((resolve) => setTimeout(resolve, pause))
    await subscription.create()
  }
  return subscription.isCreated
}
