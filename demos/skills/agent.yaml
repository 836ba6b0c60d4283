name: writer
skills: [./skills]
tools: [bash, read]
allow: ["bash(sh skills/proofread/scripts/proofread.sh *)"]
displayHooks: true

mmConfigs:
  proofreader:
    path: agent.proofreader.yaml
    description: Finds mistakes in a text that is sent to it.

hooks:
  preAsk:
    - name: house-style
      command: >-
        echo '{"context": "Use British spelling."}'

hookTests:
  - name: a script's relay gets the house style
    event: preAsk
    input: {ask: {agent: proofreader, via: cli, prompt: Some text.}}
    expect: {outcome: context, context: Use British spelling.}
