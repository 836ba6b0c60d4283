// Runs each line of its input in Anthropic's sandbox runtime, and prints [seconds, output].
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

const library = `${process.argv[2]}/node_modules/@anthropic-ai/sandbox-runtime/dist/index.js`;
const { SandboxManager } = await import(library);
await SandboxManager.initialize({
  network: { allowedDomains: [], deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: ["."], denyWrite: [] },
});
process.on("SIGTERM", () => process.stdin.destroy() && SandboxManager.reset().then(process.exit));

for await (const line of createInterface({ input: process.stdin })) {
  const began = performance.now();
  const child = spawn(await SandboxManager.wrapWithSandbox(line), { shell: true });
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (output += text));
  await once(child, "close");
  SandboxManager.cleanupAfterCommand();
  console.log(JSON.stringify([(performance.now() - began) / 1000, output]));
}
