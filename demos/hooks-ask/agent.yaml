name: front
systemPrompt: >-
  You are a router. Never answer technical questions yourself.
  For every technical question, call the ask_agent tool with agent "expert".
tools: []
allow: [ask_agent(expert)]
displayHooks: true

mmConfigs:
  expert:
    path: agent.expert.yaml
    description: Technical expert.

hooks:
  preGeneration:
    - command: node "$MM_CONFIG_DIR/hooks/budget.cjs"
  preAsk:
    - command: node "$MM_CONFIG_DIR/hooks/budget.cjs"
      config: {relays: 2}
    - wasm: ../wasm-hooks/hooks/secret_filter.wasm
    - matcher: ^expert$
      command: node "$MM_CONFIG_DIR/hooks/house-rules.cjs"
      config:
        always: [Keep to 100 words.]
        forModels: [Give the facts alone.]
  postAsk:
    - command: node "$MM_CONFIG_DIR/hooks/audit.cjs"
      onError: continue
  sessionEnd:
    - command: node "$MM_CONFIG_DIR/hooks/budget.cjs"

hookTests:
  - name: a question resets the budget in silence
    event: preGeneration
    input: {prompt: Hello}
    expect: {outcome: pass}
  - name: the model's relay gets every rule
    event: preAsk
    input: {ask: {agent: expert, via: tool, prompt: Explain inodes.}}
    expect: {outcome: context, context: Keep to 100 words. Give the facts alone.}
  - name: a person's relay gets the common rules
    event: preAsk
    input: {ask: {agent: expert, via: command, prompt: Explain inodes.}}
    expect: {outcome: context, context: Keep to 100 words.}
  - name: secrets stay behind
    event: preAsk
    input: {ask: {agent: expert, via: tool, prompt: Check sk-FAKE0000, transcript: I use sk-FAKE0000}}
    expect: {outcome: rewrite, prompt: "Check [masked]", transcript: "I use [masked]"}
  - name: an answer is left alone
    event: postAsk
    input: {ask: {agent: expert, via: tool, prompt: Explain inodes.}, answer: File records.}
    expect: {outcome: pass, answer: File records.}
  - name: a partial answer is kept
    event: postAsk
    input: {ask: {agent: expert, via: tool, prompt: Explain inodes.}, answer: File, error: timed out}
    expect: {outcome: pass, answer: File}
  - name: a failure becomes an instruction for the model
    event: postAsk
    input: {ask: {agent: expert, via: tool, prompt: Explain inodes.}, answer: "", error: timed out}
    expect: {outcome: rewrite, answer: "No answer from expert. Say so to the user, and do not guess."}
  - name: a failure becomes advice for a person
    event: postAsk
    input: {ask: {agent: expert, via: cli, prompt: Explain inodes.}, answer: "", error: timed out}
    expect: {outcome: rewrite, answer: No answer from expert. Try again later.}
