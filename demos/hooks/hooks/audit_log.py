"""A hook for tool calls and relays: append one line per event to logs/hooks-audit.jsonl."""

import json
import os
import sys
import time

from secret_filter import mask


def main():
    """Record who called what. Outputs, file contents, questions and answers stay out."""
    event = json.load(sys.stdin.buffer)
    tool, ask = event.get("tool", {}), event.get("ask", {})
    arguments = tool.get("input", {})
    command, path = arguments.get("command"), arguments.get("path")
    entry = {
        "time": int(time.time()),
        "event": event["event"],
        "sessionId": event["sessionId"],
        "agent": event["agent"],
        "tool": tool.get("name"),
        "command": mask(command, **event.get("config", {})) if isinstance(command, str) else None,
        "path": path if isinstance(path, str) else None,
        "callee": ask.get("agent"),
        "via": ask.get("via"),
        "error": event.get("error"),
        "durationMs": event.get("durationMs"),
    }
    line = json.dumps({key: value for key, value in entry.items() if value is not None})
    os.makedirs("logs", exist_ok=True)
    # One unbuffered write, so that the lines of parallel sessions do not mix.
    with open("logs/hooks-audit.jsonl", "ab", buffering=0) as log:
        log.write(f"{line}\n".encode())


if __name__ == "__main__":
    main()
