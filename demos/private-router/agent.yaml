name: router
model: local
systemPrompt: >-
  Answer greetings and simple questions yourself.
  For a hard or technical question, call ask_agent with agent "expert".
include: ["mm:secrets"]
tools: []
allow: [ask_agent(expert)]
limits: {relays: 3}
displayHooks: true

mmConfigs:
  expert:
    path: expert.yaml
    description: A strong model for hard or technical questions.

hooks:
  preAsk:
    - wasm: ../wasm-hooks/hooks/secret_filter.wasm
      config:
        prefixes: [acme_] # your own tokens, which mm:secrets cannot know
      inherit: true

hookTests:
  - name: masks the question
    event: preAsk
    input: {ask: {agent: expert, via: tool, prompt: Is acme_FAKE000000 valid?}}
    expect: {outcome: rewrite, prompt: "Is [masked] valid?"}
  - name: masks the conversation
    event: preAsk
    input: {ask: {agent: expert, via: tool, prompt: Why?, transcript: "User: I use sk-FAKE0000"}}
    expect: {outcome: rewrite, prompt: Why?, transcript: "User: I use [masked]"}
  - name: leaves the rest alone
    event: preAsk
    input: {ask: {agent: expert, via: cli, prompt: Explain inodes.}}
    expect: {outcome: pass}
