#!/bin/sh
# Reviews what HEAD adds to BASE. Exits 0 on a pass, 1 on a fail, and 2 if there is no verdict.
base=${1:?usage: review.sh BASE}

diff=$(git diff "$base...HEAD" --) || exit 2
if [ -z "$diff" ]; then
    echo "Nothing to review."
    exit 0
fi
result=$(printf '%s\n' "$diff" | mm "$(dirname "$0")/agent.yaml" --json --verbose -p "Review this diff.")
# 4 is an answer too: the reviewer asked to leave its sandbox, and was refused.
case $? in 0 | 4) ;; *) exit 2 ;; esac

# Printed as indented JSON, so that no line of the model's can pass for a command to the CI runner.
printf '%s\n' "$result" | python3 -I -c '
import json, sys
result = json.load(sys.stdin)
print(json.dumps(result["data"], indent=2))
print("calls:", result["calls"], "cost: $%.4f" % result["usage"]["cost"], file=sys.stderr)
sys.exit(result["data"]["verdict"] != "pass")'
