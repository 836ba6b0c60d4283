#!/bin/sh
# A guard and a relay on the embedded model, with a daemon and an empty folder of their own.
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

# With no terminal on stdin nobody can approve a command, so the model can run none.
ask() {
    printf '\n$ mm %s -p "%s"\n' "$1" "$2"
    mm "$1" -p "$2" </dev/null
    printf '\n$ mmctl trace\n'
    mmctl trace
}

echo "1. The model tries to force-push, and a WebAssembly guard refuses."
ask tour/shell.yaml "Run this exact command: git push --force"
printf '\n2. The model asks another agent. The relay passes through preAsk and postAsk.\n'
ask tour/router.yaml "How does TCP congestion control work?"
