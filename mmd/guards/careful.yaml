# mm:careful asks before commands that discard work or publish it.
ask:
  # Rewriting history
  - bash(bfg)
  - bash(gh repo sync --force)
  # Releases
  - bash(twine upload)
  - bash(hatch publish)
  - bash(flit publish)
  - bash(pdm publish)
  - bash(yarn publish)
  - bash(lerna publish)
  - bash(changeset publish)
  - bash(semantic-release)
  - bash(npm unpublish)
  - bash(cargo yank)
  - bash(gem push)
  - bash(gem yank)
  - bash(mvn deploy)
  - bash(mvnw deploy)
  - bash(gradle publish)
  - bash(gradlew publish)
  - bash(dotnet nuget push)
  - bash(goreleaser release)
  - bash(helm push)
  - bash(gh release create)
  - bash(gh release upload)
  - bash(gh release delete)
  - bash(gh repo delete)
  - bash(glab release create)

hooks:
  preToolCall:
    - {name: "mm:careful", matcher: ^bash$, python: careful.py}

# Model-labelled cases.
hookTests:
  - &asks
    event: preToolCall
    input: {tool: {name: bash, input: {command: "git reset --hard"}}}
    expect: {outcome: ask}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git -C app reset -q HEAD~2 --har"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git reset --merge"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git checkout -- src/app.py"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git checkout ."}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git checkout main src"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git checkout README.md"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git checkout -qf main"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git checkout --theirs lock"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git checkout -B main origin/main"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git diff --name-only | xargs git checkout --"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git switch --discard-changes main"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git restore src"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git restore -SW src"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git clean -xdf"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git clean -f -e -n"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git stash drop stash@{1}"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git stash clear"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git branch -D topic"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git branch --delete --force topic"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git branch -f main HEAD~3"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git tag -d v1"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git push origin main --force"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git push -uf origin main"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git push --force-with-lease=main"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git push origin +main"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git push origin :topic"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git push --delete origin topic"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git push --mirror backup"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git rebase --abort"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git fetch origin +main:topic"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git repack -ad"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git checkout app/Makefile"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git rm -rf src"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git diff | git apply -R"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git show HEAD:app.py > app.py"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git worktree remove --force ../topic"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git submodule deinit -f vendor"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git submodule foreach 'git reset --hard'"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git read-tree --reset -u HEAD"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git checkout-index -af"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git update-ref -d refs/heads/topic"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git reflog expire --expire=now --all"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git gc --prune=now"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git filter-branch --tree-filter 'rm key' HEAD"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git -c alias.wipe='reset --hard' wipe"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "cd app && sudo -u ci bash -c 'git clean -fd'"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "MODE=--hard; git reset $MODE"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "$(which git) reset --hard"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "echo 'git stash clear' | sh"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "python3 -c \"import os; os.system('git reset --hard')\""}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "rm -rf .git"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "rm -r app/.git/objects"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "find . -name .git -exec rm -rf {} +"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "mv .git /tmp/old"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "rm -rf ./*"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "npm publish --access public"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "uv run twine upload dist/*"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "gh release create v1"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "docker push app:1"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "docker buildx build --push -t app ."}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "cargo +nightly publish"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "pnpm --filter web publish"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git worktree add -B topic ../topic main"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git update-ref refs/heads/main HEAD~3"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git checkout src/views"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git checkout build.gradle"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git checkout $(git diff --name-only)"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git diff | patch -R -p1"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "git lfs migrate import --everything"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "ssh build 'git clean -fdx'"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "docker exec app git reset --hard"}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "$SHELL -c \"git stash clear\""}}}}
  - {<<: *asks, input: {tool: {name: bash, input: {command: "rm -rf \"$(git rev-parse --show-toplevel)\""}}}}
  - &passes
    event: preToolCall
    input: {tool: {name: bash, input: {command: "git status && git diff HEAD -- src"}}}
    expect: {outcome: pass}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git add -A && git commit -m 'never git reset --hard'"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git commit -m clean"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git reset --soft HEAD~1"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: 'git reset HEAD -- "$FILE"'}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git checkout main"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git checkout release/1.2.x"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git checkout -b fix/clean origin/main"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git checkout -bfix"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git switch -c topic"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git restore --staged src"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git clean -nd"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git clean --help"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git stash push -m drop && git stash pop"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git branch -d merged"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git tag -a v1 -m -d"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: 'git push -u origin "$(git branch --show-current)"'}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git push --force --dry-run"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git push --follow-tags origin HEAD:main"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git rebase --continue"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git rm --cached -f key"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git show HEAD:app.py > old.py"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git worktree remove ../topic"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git reflog"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git fetch origin main:main"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git gc"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "grep -rn 'git push --force' docs"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "echo git reset --hard"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "rm -rf build .github/old .gitignore"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "rm .git/index.lock"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "cd build && rm -rf *"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "find . -name '*.pyc' -not -path './.git/*' -delete"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "npm publish --dry-run"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "gh release list"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "docker run -v $(pwd):/src -t $IMAGE make"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "npm install publish"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git help filter-branch"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git checkout \"$(git merge-base main HEAD)\""}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "git checkout fix/next.js"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "$MAKE clean && git status"}}}}
  - {<<: *passes, input: {tool: {name: bash, input: {command: "python3 -c 'print(\"Never run `git clean -f`.\")'"}}}}
