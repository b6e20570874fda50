import type { QueryClientContract } from '@adonisjs/lucid/types/database'

export interface Message {
  channel: string
  payload: unknown
  /** The uids of clients that are not to get it. */
  except?: string | string[]
  /** A second message with this key on the channel is dropped. */
  key?: string
}

/** Publishes on `db`, or in a transaction: then clients get the message only if that commits. */
export async function publish(on: Pick<QueryClientContract, 'rawQuery'>, message: Message): Promise<void> {
  const { channel, payload, except = [], key = '' } = message
  await on.rawQuery("select tidewire.publish(?, ?::json, idempotency_key => nullif(?, ''), exclude => ?::text[])", [
    channel,
    JSON.stringify(payload ?? null),
    key,
    [except].flat(),
  ])
}
