// preAsk hook: hands the callee the standing rules in `config`.
const { readFileSync } = require("node:fs");

const { ask, config } = JSON.parse(readFileSync(0, "utf8"));

// What comes back through ask_agent is read by a model, which needs other manners than a person.
const rules = ask.via === "tool" ? [...config.always, ...config.forModels] : config.always;
console.log(JSON.stringify({ context: rules.join(" ") }));
