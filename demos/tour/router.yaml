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
hookTests:
  - name: a key stays behind
    event: preAsk
    input: {ask: {agent: expert, prompt: Check sk-FAKE0000}}
    expect: {outcome: rewrite, prompt: "Check [masked]"}
  - name: an answer is logged and left alone
    event: postAsk
    input: {ask: {agent: expert, prompt: Explain TCP.}, answer: A reliable stream.}
    expect: {outcome: pass}
