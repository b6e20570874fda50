// What an app has before it meets Tidewire: rules, and code that broadcasts.
import router from '@adonisjs/core/services/router'
import transmit from '@adonisjs/transmit/services/main'
import { postComment } from '../app/services/post_comment.ts'
import { endSubscription } from '../app/services/subscribers.ts'

router.use([() => import('@adonisjs/core/bodyparser_middleware')])

transmit.authorize<{ id: string }>('users/:id', (ctx, { id }) => ctx.request.plainCookie('user', { encoded: false }) === id)
transmit.authorize('comments', () => true)
transmit.authorize('broken', () => Promise.reject(new Error('this rule fails')))

router.post('/count', ({ request }) => {
  const { channel, from, to, except } = request.body()
  for (const payload = { n: from }; payload.n <= to; payload.n++) {
    if (except) transmit.broadcastExcept(channel, payload, except)
    else transmit.broadcast(channel, payload)
  }
})

router.post('/comments', ({ request }) => postComment(request.input('body'), request.input('uid')))

const heard: string[] = []
transmit.on('connect', ({ uid }) => heard.push(`connect ${uid}`))
transmit.on('disconnect', ({ uid }) => heard.push(`disconnect ${uid}`))
transmit.on('subscribe', ({ uid, channel }) => heard.push(`subscribe ${uid} ${channel}`))
transmit.on('unsubscribe', ({ uid, channel }) => heard.push(`unsubscribe ${uid} ${channel}`))

router.get('/heard', () => heard)
router.get('/readers', async () => await transmit.getSubscribersFor('comments'))
router.delete('/readers/:uid', ({ params }) => endSubscription('comments', params.uid))
