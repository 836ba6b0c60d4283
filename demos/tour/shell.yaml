name: shell
model: local
systemPrompt: You are a helpful assistant. Use the bash tool to run shell commands.
tools: [bash]
displayHooks: true
hooks:
  preToolCall:
    - matcher: ^bash$
      wasm: ../wasm-hooks/hooks/bash_guard.wasm
