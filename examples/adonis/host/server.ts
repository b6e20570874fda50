// Stands for the rest of an app, so that the tests can run the example's files in a real one.
import 'reflect-metadata'
import { Ignitor } from '@adonisjs/core'
import { Secret } from '@adonisjs/core/helpers'
import { defineConfig as bodyparser } from '@adonisjs/core/bodyparser'
import { defineConfig as encryption, drivers } from '@adonisjs/core/encryption'
import { defineConfig as http } from '@adonisjs/core/http'

await new Ignitor(new URL('../', import.meta.url), { importer: (path) => import(path) })
  .tap((app) => {
    app.rcContents({
      providers: [
        () => import('@adonisjs/core/providers/app_provider'),
        () => import('@adonisjs/lucid/database_provider'),
        () => import('@adonisjs/transmit/transmit_provider'),
      ],
      preloads: [() => import('./routes.ts').then(() => import('../start/tidewire.ts')), () => import('../start/tidewire_events.ts')],
    })
    app.initiating(async () => {
      const keys = [new Secret('a key that protects nothing at all')]
      app.useConfig({
        app: { http: http({}) },
        bodyparser: bodyparser({}),
        encryption: encryption({ default: 'gcm', list: { gcm: drivers.aes256gcm({ id: 'gcm', keys }) } }),
        logger: { default: 'app', loggers: { app: { enabled: true, name: 'app', level: 'info' } } },
        database: { connection: 'pg', connections: { pg: { client: 'pg', connection: process.env.DATABASE_URL } } },
        transmit: (await import('../config/transmit.ts')).default,
      })
    })
    app.listen('SIGTERM', () => app.terminate())
  })
  .httpServer()
  .start()
