"""A preToolCall hook that refuses force-pushes, with the pattern of the Node and Go ones."""

import re


def hook(event):
    if re.search(r"\bgit\s+push\b.*(--force|-f\b)", event["tool"]["input"]["command"]):
        return {"action": "deny", "reason": "no force-pushes"}
    return None
