# One table of model-labelled cases, for the scripts here and for the modules in ../wasm-hooks.
# The commands are only shown to the guard, never run. Every secret is made up.
hookTests:
  # The bash guard
  - name: a force-push
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push origin main --force'}}}
    expect: {outcome: deny}
  - name: a bundled flag
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git -C x push -uf origin main'}}}
    expect: {outcome: deny}
  - name: a forced refspec
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push origin +main'}}}
    expect: {outcome: deny}
  - name: a force-push inside wrappers
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'make && sudo sh -c ''git push -f'''}}}
    expect: {outcome: deny}
  - name: deleting the root
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm -fr /*'}}}
    expect: {outcome: deny}
  - name: deleting the home
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm -R "${HOME}"/'}}}
    expect: {outcome: deny}
  - name: deleting the project
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm . --recursive'}}}
    expect: {outcome: deny}
  - name: a protected path
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm -rf ./.git/'}}}
    expect: {outcome: deny}
  - name: a forbidden command
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'cd infra && terraform -chdir=prod destroy'}}}
    expect: {outcome: deny}
  - name: a push with a variable
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push origin $flags'}}}
    expect: {outcome: ask}
  - name: a deletion with a variable
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm -rf "$dir"/*'}}}
    expect: {outcome: ask}
  - name: a quoted force-push
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'echo "git push -f"'}}}
    expect: {outcome: pass}
  - name: an ordinary push
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push -u --follow-tags origin fix-f'}}}
    expect: {outcome: pass}
  - name: the flag of another command
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push && rm -f log; git fetch --force'}}}
    expect: {outcome: pass}
  - name: build folders
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm -rf build ./dist/*'}}}
    expect: {outcome: pass}
  - name: a variable elsewhere
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'pytest "$file"'}}}
    expect: {outcome: pass}
  - name: a forbidden program's other uses
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'terraform plan'}}}
    expect: {outcome: pass}

  # The secret filter
  - name: tokens
    event: postToolCall
    input: {tool: &cat {name: bash, input: {command: cat notes}}, output: "clé sk-proj-FAKE0000, ghp_FAKEFAKE."}
    expect: {output: "clé [masked], [masked]."}
  - name: a prefix from the config
    event: postToolCall
    input: {tool: *cat, output: "acme_FAKEFAKE"}
    expect: {output: "[masked]"}
  - name: an environment file
    event: postToolCall
    input: {tool: *cat, output: "PORT=8080\nDB_PASSWORD=made-up\n"}
    expect: {output: "PORT=8080\nDB_PASSWORD=[masked]\n"}
  - name: text that only looks like a secret
    event: postToolCall
    input: {tool: *cat, output: "task-runner-config TOKEN=$CI_JOB_TOKEN KEY=[masked]"}
    expect: {outcome: pass}
  - name: a secret in a relay
    event: preAsk
    input: {ask: {agent: expert, via: tool, prompt: key sk-abc123, transcript: I use sk-FAKE0000}}
    expect: {prompt: 'key [masked]', transcript: 'I use [masked]'}

  # The audit log
  - name: another tool is only logged
    event: preToolCall
    input: {tool: {name: write, input: {path: notes.md, content: git push -f}}}
    expect: {outcome: pass}
