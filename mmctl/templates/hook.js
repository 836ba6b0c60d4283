// A preToolCall hook for bash: refuses a command that contains a string of `config.forbidden`.
// It uses neither `require` nor `import`, so it runs whatever your package.json says.

// Return an object to decide, or nothing to let the call go on. Debug with console.error.
// If the hook crashes, mm refuses the call.
function decide(event) {
  const { command } = event.tool.input;
  // `config` comes from this hook's entry in the agent file.
  const found = event.config.forbidden.find((text) => command.includes(text));
  if (found !== undefined) {
    // The model reads the reason.
    return { action: "deny", reason: `${found} is not allowed here` };
  }
}

// mm sends one JSON object on stdin, and reads the reply on stdout.
let input = "";
process.stdin.setEncoding("utf8");
process.stdin.on("data", (chunk) => (input += chunk));
process.stdin.on("end", () => {
  const reply = decide(JSON.parse(input));
  if (reply) console.log(JSON.stringify(reply));
});
