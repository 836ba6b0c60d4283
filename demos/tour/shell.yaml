name: shell
model: local
systemPrompt: You are a helpful assistant. Use the bash tool to run shell commands.
tools: [bash]
displayHooks: true
hooks:
  preToolCall:
    - matcher: ^bash$
      wasm: ../wasm-hooks/hooks/bash_guard.wasm
hookTests:
  - name: refuses a force-push
    event: preToolCall
    input: {tool: {name: bash, input: {command: git push --force}}}
    expect: {outcome: deny}
