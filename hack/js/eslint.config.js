import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

const inBrowser = ["internal/**", "hack/demo/page/**", "examples/*/resources/**", "test/clients/pages/**"];

export default defineConfig(
  // The last two are bundles of files that are linted.
  globalIgnores([".tools", ".run", "**/dist", "**/.adonisjs", "examples/adonis/resources/js/resume.js"]),
  js.configs.recommended,
  typescript.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { files: inBrowser, languageOptions: { globals: globals.browser } },
  { ignores: inBrowser, languageOptions: { globals: globals.node } },
);
