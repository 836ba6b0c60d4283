name: guarded
include: [guards.yaml, cases.yaml]
systemPrompt: You are a helpful assistant. Use the bash tool to run shell commands.
tools: [bash]
displayHooks: true
