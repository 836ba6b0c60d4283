// Limits the relays that the model may make for one question.
// preAsk counts them in a file; preGeneration and sessionEnd remove that file.
const fs = require("node:fs");

const { event, sessionId, ask, config } = JSON.parse(fs.readFileSync(0, "utf8"));

// One file per session: mm never runs two hooks of a session at once, so the count is exact.
const counter = `.mm/ask-budget-${encodeURIComponent(sessionId)}`;

function spend(limit) {
  const spent = fs.existsSync(counter) ? Number(fs.readFileSync(counter, "utf8")) : 0;
  if (spent < limit) {
    fs.mkdirSync(".mm", { recursive: true });
    fs.writeFileSync(counter, String(spent + 1));
  } else {
    const reason = `The budget of ${limit} relays per question is spent. Answer with what you have.`;
    console.log(JSON.stringify({ action: "deny", reason }));
  }
}

if (event !== "preAsk") {
  fs.rmSync(counter, { force: true });
} else if (ask.via === "tool") {
  // /ask-NAME and mm --ask are not the model's choice, so they are free.
  spend(config.relays);
}
