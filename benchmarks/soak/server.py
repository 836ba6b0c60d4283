"""The model server of the soak. Each question says what to do: `NONCE WORK FAULT`.

An answer holds the nonce only if the daemon carried it all the way: through the tool or the
callees, if the work has any.
"""

import asyncio
import json
import sys

import uvloop

from benchmarks.programs import model_server
from benchmarks.programs.model_server import STREAM, delta, ending

CALLEES = 3
IDLE_SECONDS = 20
_ERROR = b"HTTP/1.1 %d Error\r\nRetry-After: 0\r\nContent-Length: 0\r\n\r\n"


def calls_for(work, nonce):
    relay = f"{nonce} say none"
    commands = {
        "bash": f"echo {nonce}",
        "background": f"sleep 600 & echo {nonce}",
        "change": f"mv kept moved && echo {nonce} | tee made",
        "script": f"mm --ask callee '{relay}'",
    }
    if work in commands:
        return [("bash", {"command": commands[work]})]
    if work == "relays":
        return [("ask_agent", {"agent": "callee", "prompt": relay})] * CALLEES
    if work == "read":
        return [("read", {"path": f"notes/{nonce}"})]
    return []


def reply(nonce, work, results):
    if not results and (calls := calls_for(work, nonce)):
        listed = [
            {"index": index, "function": {"name": name, "arguments": json.dumps(arguments)}}
            for index, (name, arguments) in enumerate(calls)
        ]
        return STREAM + delta(tool_calls=listed) + ending("tool_calls")
    text = " ".join(result.partition("\n")[0] for result in results) or nonce
    return STREAM + b"".join(delta(content=letter) for letter in text) + ending("stop")


class Connection(model_server.Connection):
    failed_once = set()  # noqa: RUF012 (shared by all connections)

    _idle_timer = None

    def complete(self, request):
        # As real servers do. The daemon would keep an idle connection for ten minutes.
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.transport.close)
        messages = json.loads(request.partition(b"\r\n\r\n")[2])["messages"]
        asked = max(at for at, message in enumerate(messages) if message["role"] == "user")
        nonce, work, fault = messages[asked]["content"].split()[:3]
        results = [message["content"] for message in messages[asked:] if message["role"] == "tool"]
        if calls_for(work, nonce) and not results:  # a fault waits for the last request
            fault = "none"
        if fault in ("overloaded", "dropped"):  # these pass, so that a retry succeeds
            self.failed_once ^= {nonce}
            fault = fault if nonce in self.failed_once else "none"
        match fault:
            case "overloaded" | "refused":
                self.send(_ERROR % (503 if fault == "overloaded" else 400))
            case "dropped":
                self.transport.close()
            case "broken":
                self.send(STREAM + delta(content=nonce[:4]))
                self.transport.close()
            case "cancel" | "disconnect":
                self.send(STREAM + delta(content=nonce[:4]))
            case _:
                self.send(reply(nonce, work, results))


async def serve():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    uvloop.run(serve())
