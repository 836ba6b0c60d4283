// postAsk hook: logs each relay, and answers in place of a callee that failed without a word.
const fs = require("node:fs");

const { ask, answer, error, durationMs } = JSON.parse(fs.readFileSync(0, "utf8"));

// `ask` is what was sent, so its secrets are masked already.
const { agent, via, prompt } = ask;
const entry = { time: new Date().toISOString(), agent, via, prompt, durationMs, error };
fs.mkdirSync(".mm", { recursive: true });
fs.appendFileSync(".mm/ask-audit.jsonl", `${JSON.stringify(entry)}\n`);

if (error && !answer?.trim()) {
  const advice = via === "tool" ? "Say so to the user, and do not guess." : "Try again later.";
  console.log(JSON.stringify({ answer: `No answer from ${agent}. ${advice}` }));
}
