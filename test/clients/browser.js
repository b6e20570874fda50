// Runs Chromium for test/support/browser.
import { build } from 'esbuild'
import { chromium } from 'playwright-core'
import { serve } from './rpc.js'

/** @type {import('playwright-core').Browser} */
let browser
/** @type {{page: import('playwright-core').Page, errors: string[], devtools?: import('playwright-core').CDPSession}[]} */
const tabs = []

serve({
  async launch({ executablePath }) {
    browser = await chromium.launch({
      executablePath,
      args: [
        '--disable-gpu',
        '--disable-quic',
        '--no-first-run',
        '--disable-background-networking',
        '--disable-component-update',
        '--disable-sync',
      ],
    })
  },
  quit: () => browser?.close(),
  async bundle({ source }) {
    const { outputFiles } = await build({
      stdin: { contents: source, resolveDir: import.meta.dirname },
      bundle: true,
      format: 'esm',
      write: false,
    })
    return outputFiles[0].text
  },
  async open({ url }) {
    const page = await browser.newPage()
    const errors = []
    page.setDefaultTimeout(60_000)
    page.on('pageerror', (error) => errors.push(error.message))
    page.on('console', (message) => message.type() === 'error' && errors.push(message.text()))
    await page.goto(url)
    return tabs.push({ page, errors }) - 1
  },
  errors: ({ tab }) => tabs[tab].errors,
  page: ({ tab, method, args }) => tabs[tab].page[method](...(args ?? [])),
  offline: ({ tab, offline }) => tabs[tab].page.context().setOffline(offline),
  async freeze({ tab, frozen }) {
    const { page } = tabs[tab]
    tabs[tab].devtools ??= await page.context().newCDPSession(page)
    const { devtools } = tabs[tab]
    if (!frozen) return void (await devtools.send('Debugger.disable'))
    // Playwright keeps pages visible, and Chromium freezes only hidden ones. A pause holds back the same tasks.
    const paused = new Promise((resolve) => devtools.once('Debugger.paused', resolve))
    await devtools.send('Debugger.enable')
    await devtools.send('Debugger.pause')
    await paused
  },
  async screenshot({ tab, path }) {
    await tabs[tab].page.screenshot({ path, fullPage: true })
  },
})
