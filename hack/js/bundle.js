// Bundles the browser scripts that relays serve, and the copy that the AdonisJS example has.
import { build } from "esbuild";

const scripts = "internal/protocol/browser";

for (const [entry, format, outfile] of /** @type {const} */ ([
  ["tag", "iife", `${scripts}/dist/tag.js`],
  ["module", "esm", `${scripts}/dist/module.js`],
  ["transmit", "esm", `${scripts}/dist/transmit.js`],
  ["transmit", "esm", "examples/adonis/resources/js/resume.js"],
])) {
  await build({
    entryPoints: [`${scripts}/src/${entry}.js`],
    outfile,
    format,
    bundle: true,
    minify: true,
    target: "es2022",
    banner: { js: `// Generated from Tidewire's ${scripts}/src/${entry}.js. Do not edit.` },
  });
}
