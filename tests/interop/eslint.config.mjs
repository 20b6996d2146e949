import { createRequire } from "node:module";

// tests/interop/run installs the packages outside the source tree.
const installed = createRequire(`${process.env.INTEROP_NODE_FOLDER}/`);
const globals = installed("globals");

export default [
  { ignores: ["target/"] },
  installed("@eslint/js").configs.recommended,
  { files: ["src/console/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["**/*.mjs", "src/hook/*.js"], languageOptions: { globals: globals.node } },
];
