import js from "@eslint/js";
import globals from "globals";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
  property,
  message: "Users' names must stay text: build elements instead.",
}));

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": ["error", ...markup],
    },
  },
  {
    files: ["src/everlearn/server/**"],
    rules: {
      "no-multi-assign": "error",
      "no-nested-ternary": "error",
      "no-unused-expressions": "error",
    },
  },
  { files: ["src/everlearn/reports/**"], languageOptions: { sourceType: "script" } },
];
