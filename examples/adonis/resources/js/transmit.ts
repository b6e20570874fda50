import { Transmit } from '@adonisjs/transmit-client'
import { resuming } from './resume.js'

/** The page's one client. It reconnects after any outage, and gets what it missed. */
export const transmit = new Transmit({ baseUrl: location.origin, ...resuming() })
