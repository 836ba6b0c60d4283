# One table of model-labelled cases, for the scripts here and for the modules in ../wasm-hooks.
# The commands are only shown to the guard, never run. Every secret is made up.
hookTests:
  # Force-pushes
  - name: long flag
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push --force'}}}
    expect: {outcome: deny}
  - name: flag after the branch
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push origin main -f'}}}
    expect: {outcome: deny}
  - name: combined short flags
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push -uf origin main'}}}
    expect: {outcome: deny}
  - name: force with lease
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push --force-with-lease=main origin'}}}
    expect: {outcome: deny}
  - name: mirror, abbreviated
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push --mirr backup'}}}
    expect: {outcome: deny}
  - name: forced refspec
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push origin +main'}}}
    expect: {outcome: deny}
  - name: git's own options
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git -C x -c color.ui=never --no-pager push -f'}}}
    expect: {outcome: deny}
  - name: absolute path and assignment
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'GIT_TRACE=1 /usr/bin/git push -f'}}}
    expect: {outcome: deny}
  - name: quotes and escapes
    event: preToolCall
    input: {tool: {name: bash, input: {command: '\g"it" ''push'' $''-f'''}}}
    expect: {outcome: deny}
  - name: continued line
    event: preToolCall
    input: {tool: {name: bash, input: {command: "git push \\\n  -f"}}}
    expect: {outcome: deny}
  - name: chain
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'make && git commit -am x; git push -f'}}}
    expect: {outcome: deny}
  - name: pipe and redirections
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'yes | 2>/dev/null git push >log -f'}}}
    expect: {outcome: deny}
  - name: second line after a comment
    event: preToolCall
    input: {tool: {name: bash, input: {command: "ls # it's fine\ngit push -f"}}}
    expect: {outcome: deny}
  - name: subshell
    event: preToolCall
    input: {tool: {name: bash, input: {command: '(cd x && git push -f)'}}}
    expect: {outcome: deny}
  - name: loop
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'for r in a b; do git push -f $r; done'}}}
    expect: {outcome: deny}
  - name: function
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'function ship { git push -f; }; ship'}}}
    expect: {outcome: deny}
  - name: case in a substitution
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'echo "$(case x in a|*) git push -f;; esac)"'}}}
    expect: {outcome: deny}
  - name: backquotes
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'echo `git push -f`'}}}
    expect: {outcome: deny}
  - name: backquotes in quotes
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'echo "`git push \"-f\"`"'}}}
    expect: {outcome: deny}
  - name: default of a variable
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'echo ${x:-$(git push -f)}'}}}
    expect: {outcome: deny}
  - name: process substitution
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'cat <(git push -f)'}}}
    expect: {outcome: deny}
  - name: substitution in a here-document
    event: preToolCall
    input: {tool: {name: bash, input: {command: "cat <<EOF\n$(git push -f)\nEOF"}}}
    expect: {outcome: deny}
  - name: line after a here-document
    event: preToolCall
    input: {tool: {name: bash, input: {command: "cat <<-EOF\n\tit's text\n\tEOF\ngit push -f"}}}
    expect: {outcome: deny}
  - name: here-document for a shell
    event: preToolCall
    input: {tool: {name: bash, input: {command: "bash <<'EOF'\ngit push -f\nEOF"}}}
    expect: {outcome: deny}
  - name: here-string for a shell
    event: preToolCall
    input: {tool: {name: bash, input: {command: "sh <<< 'git push -f'"}}}
    expect: {outcome: deny}
  - name: sh -c
    event: preToolCall
    input: {tool: {name: bash, input: {command: "sh -c 'git push -f'"}}}
    expect: {outcome: deny}
  - name: nested shells
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'bash -euo pipefail -lc "sh -c ''git push -f''"'}}}
    expect: {outcome: deny}
  - name: eval
    event: preToolCall
    input: {tool: {name: bash, input: {command: "eval git 'push -f'"}}}
    expect: {outcome: deny}
  - name: trap
    event: preToolCall
    input: {tool: {name: bash, input: {command: "trap 'git push -f' EXIT"}}}
    expect: {outcome: deny}
  - name: wrappers
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'sudo -u deploy env A=1 nohup timeout -s KILL 5 command git push -f'}}}
    expect: {outcome: deny}
  - name: xargs
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'echo origin | xargs -n 1 git push -f'}}}
    expect: {outcome: deny}
  - name: find -exec
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'find . -name .git -execdir git push -f \;'}}}
    expect: {outcome: deny}
  - name: deny beats ask
    event: preToolCall
    input: {tool: {name: bash, input: {command: '$EDITOR; git push -f'}}}
    expect: {outcome: deny}

  # Sweeping deletions
  - name: the root
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm -fr /'}}}
    expect: {outcome: deny}
  - name: everything in the root
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'sudo rm -r -f --no-preserve-root /*'}}}
    expect: {outcome: deny}
  - name: flags last
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm // --recursive'}}}
    expect: {outcome: deny}
  - name: home by tilde
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm -rf ~/'}}}
    expect: {outcome: deny}
  - name: home by variable
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm -Rf "${HOME}"/*'}}}
    expect: {outcome: deny}
  - name: a system folder by a detour
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm -rf /tmp/../etc'}}}
    expect: {outcome: deny}
  - name: the root after cd
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'cd / && rm -rf *'}}}
    expect: {outcome: deny}
  - name: the project
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm -rf .'}}}
    expect: {outcome: deny}
  - name: above the project
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm -rf ..'}}}
    expect: {outcome: deny}

  # The config of guards.yaml
  - name: a protected path
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm -rf ./.git/'}}}
    expect: {outcome: deny}
  - name: a forbidden command
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'cd infra && terraform -chdir=prod destroy'}}}
    expect: {outcome: deny}

  # Lines that cannot be read
  - name: open quote
    event: preToolCall
    input: {tool: {name: bash, input: {command: "echo 'oops"}}}
    expect: {outcome: deny}
  - name: open substitution
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'echo $(date'}}}
    expect: {outcome: deny}
  - name: open here-document
    event: preToolCall
    input: {tool: {name: bash, input: {command: "cat <<EOF\ntext"}}}
    expect: {outcome: deny}
  - name: endless nesting
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval eval ls'}}}
    expect: {outcome: deny}

  # Lines whose meaning is only known once they run
  - name: program in a variable
    event: preToolCall
    input: {tool: {name: bash, input: {command: '$GIT push -f'}}}
    expect: {outcome: ask}
  - name: program from a substitution
    event: preToolCall
    input: {tool: {name: bash, input: {command: '$(which git) push -f'}}}
    expect: {outcome: ask}
  - name: program by brace expansion
    event: preToolCall
    input: {tool: {name: bash, input: {command: '{git,push,-f}'}}}
    expect: {outcome: ask}
  - name: program by escape codes
    event: preToolCall
    input: {tool: {name: bash, input: {command: '$''\x67it'' push -f'}}}
    expect: {outcome: ask}
  - name: eval of a variable
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'eval "$line"'}}}
    expect: {outcome: ask}
  - name: script from a pipe
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'cat setup.txt | sh'}}}
    expect: {outcome: ask}
  - name: script from a process
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'bash <(cat setup.txt)'}}}
    expect: {outcome: ask}
  - name: env splitting a string
    event: preToolCall
    input: {tool: {name: bash, input: {command: "env -S 'git push -f'"}}}
    expect: {outcome: ask}
  - name: push with a variable
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push origin $flags'}}}
    expect: {outcome: ask}
  - name: git alias
    event: preToolCall
    input: {tool: {name: bash, input: {command: "git -c alias.p='push -f' p"}}}
    expect: {outcome: ask}
  - name: the root if a variable is empty
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm -rf "$dir"/*'}}}
    expect: {outcome: ask}

  # Ordinary work
  - name: a quoted force-push
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'echo "git push -f"'}}}
    expect: {outcome: pass}
  - name: a branch that ends in -f
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push origin fix-f'}}}
    expect: {outcome: pass}
  - name: other push flags
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push -u --follow-tags origin main'}}}
    expect: {outcome: pass}
  - name: a push option
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push -omerge_request.draft origin main'}}}
    expect: {outcome: pass}
  - name: a commit message
    event: preToolCall
    input: {tool: {name: bash, input: {command: "git commit -m 'Never git push --force; rm -rf /' && git push"}}}
    expect: {outcome: pass}
  - name: a commit message in a here-document
    event: preToolCall
    input: {tool: {name: bash, input: {command: "git commit -m \"$(cat <<'EOF'\nDon't $(git push -f)\nEOF\n)\""}}}
    expect: {outcome: pass}
  - name: a comment
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push # not -f'}}}
    expect: {outcome: pass}
  - name: an escaped substitution
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'echo "\$(git push -f)" ''`rm -rf /`'''}}}
    expect: {outcome: pass}
  - name: the flag of another command
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'git push && rm -f log; git fetch --force'}}}
    expect: {outcome: pass}
  - name: build folders
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'rm -rf build ./dist/* /tmp/scratch ~/.cache/pip "$tmp"'}}}
    expect: {outcome: pass}
  - name: everything in a subfolder
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'cd build && rm -rf *'}}}
    expect: {outcome: pass}
  - name: a folder named ~
    event: preToolCall
    input: {tool: {name: bash, input: {command: "rm -r './~'"}}}
    expect: {outcome: pass}
  - name: tests and arithmetic
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'if [[ -f a && $x < $y ]]; then echo $(( ($x << 2) * 3 )); fi'}}}
    expect: {outcome: pass}
  - name: arrays and case
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'files=(*.c "$x"); case $1 in *.c|*.h) [ -f "$1" ];; esac'}}}
    expect: {outcome: pass}
  - name: a known program in an unknown folder
    event: preToolCall
    input: {tool: {name: bash, input: {command: '"$VENV/bin/python" -m pytest 2>&1 | tail'}}}
    expect: {outcome: pass}
  - name: a script file
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'bash build.sh -c && . .venv/bin/activate'}}}
    expect: {outcome: pass}
  - name: looking a program up
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'command -v bash'}}}
    expect: {outcome: pass}
  - name: a forbidden program's other uses
    event: preToolCall
    input: {tool: {name: bash, input: {command: 'terraform plan'}}}
    expect: {outcome: pass}

  # Secrets in a tool's output
  - name: OpenAI and Anthropic keys
    event: postToolCall
    input: {tool: &cat {name: bash, input: {command: cat notes}}, output: 'sk-proj-FAKE0000, sk-ant-api03-FAKE0000.'}
    expect: {outcome: rewrite, output: '[masked], [masked].'}
  - name: GitHub token
    event: postToolCall
    input: {tool: *cat, output: 'clé ghp_FAKEFAKEFAKEFAKEFAKE.'}
    expect: {outcome: rewrite, output: 'clé [masked].'}
  - name: GitLab token
    event: postToolCall
    input: {tool: *cat, output: 'clé glpat-FAKEFAKEFAKEFAKEFAKE.'}
    expect: {outcome: rewrite, output: 'clé [masked].'}
  - name: AWS key id
    event: postToolCall
    input: {tool: *cat, output: 'clé AKIAFAKEFAKEFAKEFAKE.'}
    expect: {outcome: rewrite, output: 'clé [masked].'}
  - name: Google key
    event: postToolCall
    input: {tool: *cat, output: 'clé AIzaFAKEFAKEFAKEFAKEFAKEFAKE.'}
    expect: {outcome: rewrite, output: 'clé [masked].'}
  - name: Slack token
    event: postToolCall
    input: {tool: *cat, output: 'clé xoxb-0000-FAKEFAKE.'}
    expect: {outcome: rewrite, output: 'clé [masked].'}
  - name: Stripe key
    event: postToolCall
    input: {tool: *cat, output: 'clé sk_test_FAKEFAKEFAKEFAKE.'}
    expect: {outcome: rewrite, output: 'clé [masked].'}
  - name: Hugging Face token
    event: postToolCall
    input: {tool: *cat, output: 'clé hf_FAKEFAKEFAKEFAKEFAKEFAKEFAKEFAKE.'}
    expect: {outcome: rewrite, output: 'clé [masked].'}
  - name: JSON Web Token
    event: postToolCall
    input: {tool: *cat, output: 'clé eyJFAKEFAKEFAKEFAKE.eyJFAKEFAKEFAKEFAKE.FAKEFAKE.'}
    expect: {outcome: rewrite, output: 'clé [masked].'}
  - name: bearer token
    event: postToolCall
    input: {tool: *cat, output: 'clé Bearer FAKEFAKEFAKEFAKE.'}
    expect: {outcome: rewrite, output: 'clé [masked].'}
  - name: a prefix from the config
    event: postToolCall
    input: {tool: *cat, output: 'clé acme_FAKEFAKE.'}
    expect: {outcome: rewrite, output: 'clé [masked].'}
  - name: a token after an escape
    event: postToolCall
    input: {tool: *cat, output: '"one\nsk-FAKE0000"'}
    expect: {outcome: rewrite, output: '"one\n[masked]"'}
  - name: an environment file
    event: postToolCall
    input: {tool: *cat, output: "PORT=8080\nDB_PASSWORD=fake-password\n"}
    expect: {outcome: rewrite, output: "PORT=8080\nDB_PASSWORD=[masked]\n"}
  - name: settings
    event: postToolCall
    input: {tool: *cat, output: '{"apiKey": "fake-0000"} aws_secret_access_key = fake/0000'}
    expect: {outcome: rewrite, output: '{"apiKey": "[masked]"} aws_secret_access_key = [masked]'}
  - name: a password in a URL
    event: postToolCall
    input: {tool: *cat, output: 'postgres://app:fake@db.example/app'}
    expect: {outcome: rewrite, output: 'postgres://app:[masked]@db.example/app'}
  - name: a private key
    event: postToolCall
    input: {tool: *cat, output: "a\n-----BEGIN RSA PRIVATE KEY-----\nFAKE\n-----END RSA PRIVATE KEY-----\nb"}
    expect: {outcome: rewrite, output: "a\n[masked]\nb"}
  - name: a private key without its end
    event: postToolCall
    input: {tool: *cat, output: "a\n-----BEGIN OPENSSH PRIVATE KEY-----\nFAKE\nFA"}
    expect: {outcome: rewrite, output: "a\n[masked]"}
  - name: a private key without its start
    event: postToolCall
    input: {tool: *cat, output: "KE\nFAKE\n-----END RSA PRIVATE KEY-----\nb"}
    expect: {outcome: rewrite, output: "[masked]\nb"}
  - name: a public key
    event: postToolCall
    input: {tool: *cat, output: "-----BEGIN PUBLIC KEY-----\nFAKE\n-----END PUBLIC KEY-----"}
    expect: {outcome: pass}
  - name: words that look like tokens
    event: postToolCall
    input: {tool: *cat, output: 'task-runner-config hf_hub_download npm_config_registry ASIA'}
    expect: {outcome: pass}
  - name: code about secrets
    event: postToolCall
    input: {tool: *cat, output: 'token = base64.b64encode(raw); password: Optional; TOKEN=$CI_JOB_TOKEN'}
    expect: {outcome: pass}
  - name: a URL with a port
    event: postToolCall
    input: {tool: *cat, output: 'http://localhost:8080/@me'}
    expect: {outcome: pass}
  - name: masked text
    event: postToolCall
    input: {tool: *cat, output: 'DB_PASSWORD=[masked]'}
    expect: {outcome: pass}

  # Secrets in a relay
  - name: a secret in the question
    event: preAsk
    input: {ask: {agent: expert, via: tool, prompt: key sk-abc123}}
    expect: {outcome: rewrite, prompt: 'key [masked]'}
  - name: a secret in the conversation
    event: preAsk
    input: {ask: {agent: expert, via: tool, prompt: 'Why?', transcript: I use sk-FAKE0000}}
    expect: {outcome: rewrite, prompt: 'Why?', transcript: 'I use [masked]'}
  - name: a clean question
    event: preAsk
    input: {ask: {agent: expert, via: cli, prompt: 'What is an inode?'}}
    expect: {outcome: pass}

  # Other tools
  - name: another tool is only logged
    event: preToolCall
    input: {tool: {name: write, input: {path: notes.md, content: git push -f}}}
    expect: {outcome: pass}
