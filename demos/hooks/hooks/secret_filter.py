"""postToolCall and preAsk hook: replace tokens and passwords with [masked]."""

import json
import re
import sys

# A secret is six or more token characters after a prefix, which starts a word, or after a label.
PREFIXES = ["sk-", "sk_live_", "ghp_", "github_pat_", "glpat-", "xoxb-", "AKIA", "AIza"]
LABELS = ["PASSWORD=", "SECRET=", "TOKEN=", "KEY=", "Bearer "]
SECRET = r"[A-Za-z0-9_+/-]{6,}"


def mask(text, prefixes=()):
    """Return the text without its secrets."""
    starts = "|".join(map(re.escape, [*PREFIXES, *prefixes]))
    text = re.sub(rf"(?<![A-Za-z0-9])(?:{starts}){SECRET}", "[masked]", text)
    return re.sub(rf"({'|'.join(LABELS)}){SECRET}", r"\1[masked]", text)


def main():
    """Answer one event with the fields that changed, if any did."""
    event = json.load(sys.stdin.buffer)
    fields = event.get("ask", event)
    reply = {}
    for name in ("output", "prompt", "transcript"):
        text = fields.get(name, "")
        if (masked := mask(text, **event.get("config", {}))) != text:
            reply[name] = masked
    if reply:
        print(json.dumps(reply))


if __name__ == "__main__":
    main()
