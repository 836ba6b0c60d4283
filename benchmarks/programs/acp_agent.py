"""An ACP agent that answers "pong" at once."""

import json
import sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for line in sys.stdin:
    request, result = json.loads(line), {}
    match request["method"]:
        case "initialize":
            abilities = {"sessionCapabilities": {"close": {}}}
            result = {"protocolVersion": 1, "agentCapabilities": abilities}
        case "session/new":
            result = {"sessionId": f"session-{request['id']}"}
        case "session/prompt":
            text = {"type": "text", "text": "pong"}
            update = {"sessionUpdate": "agent_message_chunk", "content": text}
            session = request["params"]["sessionId"]
            send(method="session/update", params={"sessionId": session, "update": update})
            result = {"stopReason": "end_turn"}
    if "id" in request:
        send(id=request["id"], result=result)
