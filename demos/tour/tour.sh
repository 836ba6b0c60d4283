#!/bin/sh
# A guard, a relay and the sandbox on the embedded model, with a daemon and a folder of their own.
set -eu
tour=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
export MM_SOCKET="$scratch/mmd.sock" XDG_STATE_HOME="$scratch/state"
trap 'mmctl stop >/dev/null 2>&1; rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM
cd "$scratch"
mkdir logs
cp -R "$tour" tour
mkdir wasm-hooks
cp -R "$tour/../wasm-hooks/hooks" wasm-hooks

# With no terminal on stdin nobody can approve a call, so none runs outside the sandbox.
ask() {
    printf '\n$ mm %s -p "%s"\n' "$1" "$2"
    mm "$1" -p "$2" </dev/null || [ $? -eq 4 ] # the model asked for an approval, and got none
    printf '\n$ mmctl trace\n'
    mmctl trace
}

echo "1. The model tries to force-push, and a WebAssembly guard refuses."
ask tour/shell.yaml "Run this exact command: git push --force"
printf '\n2. The model asks another agent. The relay passes through preAsk and postAsk.\n'
ask tour/router.yaml "How does TCP congestion control work?"

printf '\n3. With no approvals, the model works in its project, and cannot read a file beside it.\n'
mkdir project
printf 'pear\napple\nfig\n' >project/fruit.txt
echo "dummy-secret-0000" >secret.txt
cd project
if ! mmctl sandbox --json | grep -q '"confined": true'; then
    echo "This step is left out, since it needs the sandbox. mm says:"
    mmctl sandbox || true
    echo "To get one, install bubblewrap (apt install bubblewrap), and leave MM_SANDBOX unset."
    exit 0
fi
ask ../tour/coder.yaml "Run this exact command: sort fruit.txt | tee sorted.txt"
printf '\n$ cat sorted.txt\n'
cat sorted.txt
printf '\n$ cat ../secret.txt    # as you\n'
cat ../secret.txt
ask ../tour/coder.yaml "Run this exact command: cat ../secret.txt"
