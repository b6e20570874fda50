interface Answer {
  count: number
  subscribers: { id: string; transmit?: boolean }[]
  complete: boolean
}

/** The uids on a channel, across all relays. */
export async function getSubscribersFor(channel: string): Promise<string[]> {
  const { subscribers } = await ask('GET', { channel })
  return subscribers.filter(({ transmit }) => transmit).map(({ id }) => id)
}

/** Takes a channel from a client, and says whether the client had it. */
export async function endSubscription(channel: string, uid: string): Promise<boolean> {
  return (await ask('DELETE', { channel, id: uid })).count > 0
}

async function ask(method: string, query: Record<string, string>): Promise<Answer> {
  const response = await fetch(new URL(`/_subscribers?${new URLSearchParams(query)}`, process.env.TIDEWIRE_URL), {
    method,
    headers: { Authorization: `Bearer ${process.env.TIDEWIRE_PUBLISH_KEY}` },
    signal: AbortSignal.timeout(35_000),
  })
  if (!response.ok) throw new Error(`Tidewire answered ${response.status}: ${await response.text()}`)
  const answer = (await response.json()) as Answer
  if (!answer.complete) throw new Error('a Tidewire relay did not answer, or has too many subscribers to list')
  return answer
}
