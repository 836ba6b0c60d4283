#!/bin/sh
# Reviews what HEAD adds to BASE. Exits 0 on a pass, 1 on a fail, and 2 if there is no verdict.
base=${1:?usage: review.sh BASE}

diff=$(git diff "$base...HEAD" --) || exit 2
if [ -z "$diff" ]; then
    echo "Nothing to review."
    exit 0
fi
review=$(printf '%s\n' "$diff" | mm "$(dirname "$0")/agent.yaml" -p "Review this diff.") || exit 2

# Printed as indented JSON, so that no line of the model's can pass for a command to the CI runner.
printf '%s\n' "$review" | python3 -I -c '
import json, sys
review = json.load(sys.stdin)
print(json.dumps(review, indent=2))
sys.exit(review["verdict"] != "pass")'
