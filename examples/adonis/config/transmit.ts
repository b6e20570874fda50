import { defineConfig } from '@adonisjs/transmit'
import { transport } from '../app/services/transport.ts'

export default defineConfig({
  pingInterval: false,
  transport: { driver: () => transport },
})
