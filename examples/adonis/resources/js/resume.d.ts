import type { Transmit } from '@adonisjs/transmit-client'

type Options = Required<ConstructorParameters<typeof Transmit>[0]>

/** Options that make one Transmit client outlast any outage: `new Transmit({ baseUrl, ...resuming() })`. */
export function resuming(): Pick<Options, 'eventSourceFactory' | 'httpClientFactory'>

/** The event source that `resuming` uses. */
export const ResumingEventSource: new (url: string | URL, options?: { withCredentials?: boolean }) => EventSource
