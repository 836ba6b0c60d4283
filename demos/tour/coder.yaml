name: coder
model: local
systemPrompt: You are a helpful assistant. Use the bash tool to run shell commands.
tools: [bash]
allow: [bash]
