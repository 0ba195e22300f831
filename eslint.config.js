import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

export default defineConfig(
  globalIgnores(["build/", "build-*/", ".tools/"]),
  js.configs.recommended,
  { rules: { eqeqeq: "error", "prefer-const": "error", "no-var": "error" } },
  { ignores: ["report/page/**"], languageOptions: { globals: globals.node } },
  // The page's tests hold functions that run in the browser.
  { files: ["report/page/**", "tests/page/**"], languageOptions: { globals: globals.browser } },
  {
    files: ["report/page/**"],
    rules: {
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Text from a trace must stay text.",
        })),
      ],
    },
  },
);
