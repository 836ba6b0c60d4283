name: front
model: local
systemPrompt: >-
  You are a router. Never answer technical questions yourself.
  For every technical question, call the ask_agent tool with agent "expert".
tools: []
allow: [ask_agent(expert)]
displayHooks: true
mmConfigs:
  expert:
    path: expert.yaml
    description: Technical expert.
hooks:
  preAsk:
    - wasm: ../wasm-hooks/hooks/secret_filter.wasm
  postAsk:
    - wasm: ../wasm-hooks/hooks/audit_log.wasm
      write: [logs]
