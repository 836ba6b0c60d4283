"""A model server that costs almost nothing. It prints its port, and serves until stdin closes.

The name of the model in a request says what to reply:

    say         "pong"
    slow        "pong", after a second
    think-N     "pong", after N ms exactly; it serves nobody else meanwhile
    chunks-N    N chunks, in one write; also through the Responses API
    drip-N      N chunks of Markdown, ten each millisecond
    bash-N      N replies with one bash call each
    late-N      one bash call, which comes after N ms
    output-N    one bash call that prints N bytes
    change-N    one bash call that changes N files; each reply comes after a second
    ask-N       one reply with calls to N callees
    mcp-N       one reply with N calls to an MCP tool

Every tool prints "pong". The final answer is how many of those came back, such as "20 results".
"""

import asyncio
import json
import re
import resource
import sys
import time
from functools import cache

import uvloop

LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
MODEL = re.compile(rb'"model": ?"([a-z]+)-?(\d*)"')
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
END = b"0\r\n\r\n"
NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"
PRINT_PONG = "echo po''ng"  # split, so that only its output holds the word
MARKDOWN = (
    "## A heading\n\nSome **bold** words, a little `code` and enough plain prose to wrap "
    "at the edge of the window, as the answers of a model do.\n\n- one item\n- and another\n\n"
    "```python\nfor number in range(3):\n    print(number)\n```\n\n"
)


def event(data, heading=""):
    text = data if isinstance(data, str) else json.dumps(data, separators=(",", ":"))
    packet = f"{heading}data: {text}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(packet), packet)


def chunk(**fields):
    return event(
        {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m"} | fields
    )


def delta(finish_reason=None, **fields):
    return chunk(choices=[{"index": 0, "delta": fields, "finish_reason": finish_reason}])


def ending(reason):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    return delta(reason) + chunk(choices=[], usage=usage) + event("[DONE]") + END


@cache
def answer(text, times=1):
    return STREAM + delta(role="assistant", content=text) * times + ending("stop")


@cache
def drops(count):
    words = re.findall(r"\S+\s*", MARKDOWN)
    chunks = [delta(content=words[number % len(words)]) for number in range(count)]
    packets = [b"".join(chunks[start : start + 10]) for start in range(0, count, 10)]
    return [STREAM, *packets, delta(content="\n\npong") + ending("stop")]


def tool_call(script, size, number):
    match script:
        case b"bash" | b"late":
            return "bash", {"command": PRINT_PONG}
        case b"output":
            return "bash", {"command": f"yes 'a line of output' | head -c {size}; {PRINT_PONG}"}
        case b"change":
            files = f"$(ls package0/module0/* | head -{size})"
            return "bash", {"command": f"echo changed | tee -a {files}; {PRINT_PONG}"}
        case b"ask":
            return "ask_agent", {"agent": f"callee{number}", "prompt": "ping"}
        case b"mcp":
            return "stub__ping", {}


@cache
def tool_calls(script, size, numbers):
    packets = []
    for index, number in enumerate(numbers):
        name, arguments = tool_call(script, size, number)
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": index, "id": f"call_{number}", "type": "function", "function": function}
        packets.append(delta(role="assistant", tool_calls=[call]))
    return STREAM + b"".join(packets) + ending("tool_calls")


def next_step(script, size, body):
    done = body.count(b'"tool_call_id"')
    if done >= (1 if script in (b"output", b"change", b"late") else size):
        return answer(f"{body.count(b'pong')} results")
    together = script in (b"ask", b"mcp")
    return tool_calls(script, size, range(size) if together else range(done, done + 1))


@cache
def anthropic_answer():
    usage = {"input_tokens": 10, "output_tokens": 5}
    message = {"id": "1", "type": "message", "role": "assistant", "model": "m", "content": []}
    events = {
        "message_start": {"message": message | {"usage": usage}},
        "content_block_start": {"index": 0, "content_block": {"type": "text", "text": ""}},
        "content_block_delta": {"index": 0, "delta": {"type": "text_delta", "text": "pong"}},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": "end_turn"}, "usage": usage},
        "message_stop": {},
    }
    packets = (event({"type": name} | rest, f"event: {name}\n") for name, rest in events.items())
    return STREAM + b"".join(packets) + END


@cache
def responses_answer(text, times):
    def named(kind, **fields):
        kind = f"response.{kind}"
        return event({"type": kind, "sequence_number": 1} | fields, f"event: {kind}\n")

    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    content = [{"type": "output_text", "text": text * times, "annotations": []}]
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    packets = (
        named("output_text.delta", delta=text, logprobs=[], **place) * times,
        named("output_item.done", item=item, output_index=0),
        named("completed", response={"status": "completed", "output": [item], "usage": usage}),
    )
    return STREAM + b"".join(packets) + END


class Connection(asyncio.Protocol):
    requests = 0
    last_size = 0

    def connection_made(self, transport):
        self.transport, self.buffer = transport, bytearray()

    def data_received(self, data):
        self.buffer += data
        if (start := self.buffer.find(b"\r\n\r\n") + 4) < 4:
            return
        length = LENGTH.search(self.buffer, 0, start)
        if len(self.buffer) >= start + (int(length[1]) if length else 0):
            request, self.buffer = self.buffer, bytearray()
            self.route(request)

    def route(self, request):
        if request.startswith(b"GET /tally "):
            tally = b"%d %d" % (Connection.requests, Connection.last_size)
            self.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(tally), tally))
            return
        if request.startswith(b"POST /v1/chat/completions "):
            self.complete(request)
        elif request.startswith(b"POST /v1/responses "):
            self.send(responses_answer("word ", int(MODEL.search(request)[2])))
        elif request.startswith((b"POST /v1/messages ", b"POST /v1/messages?")):
            self.send(anthropic_answer())
        else:
            self.send(NOT_FOUND)
            return
        Connection.requests += 1
        Connection.last_size = len(request)

    def complete(self, request):
        found = MODEL.search(request)
        script, size = bytes(found[1]), int(found[2] or 0)
        match script:
            case b"say":
                self.send(answer("pong"))
            case b"slow":
                asyncio.get_running_loop().call_later(1, self.send, answer("pong"))
            case b"change":
                reply = next_step(script, size, request)
                asyncio.get_running_loop().call_later(1, self.send, reply)
            case b"late" if b'"tool_call_id"' not in request:
                time.sleep(size / 1000)
                self.send(next_step(script, size, request))
            case b"think":
                time.sleep(size / 1000)  # the loop's timers are a millisecond coarse
                self.send(answer("pong"))
            case b"chunks":
                self.send(answer("word ", size))
            case b"drip":
                self.drip(iter(drops(size)))
            case _:
                self.send(next_step(script, size, request))

    def drip(self, packets):
        if packet := next(packets, None):
            self.send(packet)
            asyncio.get_running_loop().call_later(0.001, self.drip, packets)

    def send(self, packet):
        if not self.transport.is_closing():
            self.transport.write(packet)


async def serve():
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    uvloop.run(serve())
