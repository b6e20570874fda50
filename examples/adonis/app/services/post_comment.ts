import db from '@adonisjs/lucid/services/db'
import { publish } from './publish.ts'

/** Readers hear of the comment if, and only if, it is saved. Its author has it already. */
export async function postComment(body: string, authorUid: string): Promise<void> {
  await db.transaction(async (trx) => {
    const [comment] = await trx.table('comments').insert({ body }).returning(['id', 'body'])
    await publish(trx, { channel: 'comments', payload: comment, except: authorUid })
  })
}
