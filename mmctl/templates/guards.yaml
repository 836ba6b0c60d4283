# A guard and its tests. An agent file takes both with `include: [GUARDS]`.
hooks:
  preToolCall:
    - RUNNER
      matcher: ^bash$
      config:
        forbidden: [git push --force, git push -f]

# mmctl hook test GUARDS
hookTests:
  - name: refuses a force-push
    event: preToolCall
    input: {tool: {name: bash, input: {command: git push origin main --force}}}
    expect: {outcome: deny}
  - name: lets an ordinary push through
    event: preToolCall
    input: {tool: {name: bash, input: {command: git push origin main}}}
    expect: {outcome: pass}
