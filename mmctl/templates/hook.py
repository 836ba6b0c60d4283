"""A preToolCall hook for bash: refuse a command that contains a string of `config.forbidden`."""

import json
import sys

# mm sends one JSON object. `config` comes from this hook's entry in the agent file.
event = json.load(sys.stdin.buffer)
command = event["tool"]["input"]["command"]

# Print one JSON object to decide, or nothing to let the call go on. Debug on stderr.
# If the hook crashes, mm refuses the call.
for text in event["config"]["forbidden"]:
    if text in command:
        # The model reads the reason.
        print(json.dumps({"action": "deny", "reason": f"{text} is not allowed here"}))
        break
