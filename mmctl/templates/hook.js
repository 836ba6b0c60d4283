// A preToolCall hook for bash: refuses the commands that `config.forbidden` lists.
// It uses neither `require` nor `import`, so it runs whatever your package.json says.

// Return an object to decide, or nothing to let the call go on. Debug with console.error.
// If the hook crashes, mm refuses the call.
function decide(event) {
  // `commands` has every command of the line as a list of words, even inside `sudo` or `sh -c`.
  for (const [program, ...args] of event.commands) {
    // `config` comes from this hook's entry in the agent file.
    for (const forbidden of event.config.forbidden) {
      const [name, ...words] = forbidden.trim().split(/\s+/);
      if (program === name && words.every((word) => args.some((arg) => gives(arg, word)))) {
        // The model reads the reason.
        return { action: "deny", reason: `${forbidden} is not allowed here` };
      }
    }
  }
}

// Finds -f in -uf too, and --force in --force-with-lease.
function gives(arg, word) {
  if (word.startsWith("--")) return arg.startsWith(word);
  if (/^-.$/.test(word)) return /^-[^-]/.test(arg) && arg.includes(word[1]);
  return arg === word;
}

// mm sends one JSON object on stdin, and reads the reply on stdout.
let input = "";
process.stdin.setEncoding("utf8");
process.stdin.on("data", (chunk) => (input += chunk));
process.stdin.on("end", () => {
  const reply = decide(JSON.parse(input));
  if (reply) console.log(JSON.stringify(reply));
});
