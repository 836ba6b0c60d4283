// A preToolCall hook that refuses force-pushes.
const event = JSON.parse(require("fs").readFileSync(0, "utf8"));
if (/\bgit\s+push\b.*(--force|-f\b)/.test(event.tool.input.command)) {
  console.log(JSON.stringify({ action: "deny", reason: "no force-pushes" }));
}
