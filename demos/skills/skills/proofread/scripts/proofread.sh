#!/bin/sh
# Inside a tool call, `mm --ask` uses the running agent's callees, hooks and limits.
set -eu

# An allow rule spares this script its approval, so it sends only the .txt files beside the agent.
case ${1-} in
    */*) ;;
    *.txt) exec mm --ask proofreader "Proofread this text." <"$1" ;;
esac
echo "usage: proofread.sh NAME.txt, for a file in the working directory" >&2
exit 2
