import js from "@eslint/js";
import globals from "globals";

const markup = (property) => ({ property, message: "Users' names must stay text: build elements instead." });

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": ["error", ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map(markup)],
    },
  },
  { files: ["src/everlearn/reports/**"], languageOptions: { sourceType: "script" } },
];
