"""JSON-RPC 2.0 on the daemon's socket, and clients that misbehave."""

import json
import re
import sys
from contextlib import suppress

import pytest

from mmclient.contract import MAX_MESSAGE_BYTES
from tests.support import ROOT, Answer, Held, RpcError, call, wait_until
from tests.support.conversations import fault_in
from tests.support.docs import examples

EMPTY = {"sessions": []}


def request(method="session/list", **members):
    return {"jsonrpc": "2.0", "method": method, **members}


def gist(reply):
    if isinstance(reply, list):
        return [gist(part) for part in reply]
    assert reply["jsonrpc"] == "2.0" and len(reply) == 3
    return reply["id"], reply["error"]["code"] if "error" in reply else reply["result"]


# The cases of the specification's section 7, with mm's methods in place of its arithmetic.
EXAMPLES = [
    (request(params={"cwd": "/"}, id=3), (3, EMPTY)),
    (request(params=[42, 23], id=1), (1, -32602)),  # ACP has named parameters only
    (request("update", params=[1, 2, 3, 4, 5]), None),
    (request("foobar"), None),
    (request("foobar", id="1"), ("1", -32601)),
    (b'{"jsonrpc": "2.0", "method": "foobar, "params": "bar", "baz]\n', (None, -32700)),
    (request(1, params="bar"), (None, -32600)),
    (
        b'[{"jsonrpc": "2.0", "method": "sum", "id": "1"}, {"jsonrpc": "2.0", "method"]\n',
        (None, -32700),
    ),
    ([], (None, -32600)),
    ([1], [(None, -32600)]),
    ([1, 2, 3], [(None, -32600)] * 3),
    (
        [request(id="1"), request(), {"foo": "boo"}, request("foo.get", id="5"), request(id="9")],
        [("1", EMPTY), (None, -32600), ("5", -32601), ("9", EMPTY)],
    ),
    ([request(), request("notify_hello", params=[7])], None),
]
GARBAGE = [
    (b"\xff\xfe\x00\n", (None, -32700)),
    (b"[" * 100_000 + b"\n", (None, -32700)),
    (b" \r\n", None),
    (b"null\n", (None, -32600)),
    (request(id=None), (None, EMPTY)),
    (request(id=True), (None, -32600)),
    (request(id=7) | {"jsonrpc": "1.0"}, (7, -32600)),
    ({"jsonrpc": "2.0", "id": 1, "result": "to nothing that was asked"}, None),
    ([request()] * 1025, (None, -32600)),
    (request("session/new", id=1), (1, -32602)),
    (request("session/new", id=1, params={"cwd": "/\0"}), (1, -32602)),
    (request("_mm/hello", id=1, params={"umask": -1}), (1, -32602)),
    (request("_mm/hello", id=1, params={"env": {"A": 1}}), (1, -32602)),
    (request("session/cancel", params={"sessionId": "unknown"}), None),
    (request("session/close", id=1, params={"sessionId": "unknown"}), (1, -32002)),
]


@pytest.mark.parametrize("cases", [EXAMPLES, GARBAGE], ids=["examples", "garbage"])
def test_each_message_gets_the_right_reply_or_none(mm, cases):
    client = mm.connect(hello=False)
    for message, expected in cases:
        client.send(message)
        if expected:
            assert gist(client.receive()) == expected, message
        client.send(request(id="next"))
        assert gist(client.receive()) == ("next", EMPTY), message
    assert "failed" not in mm.log()


def test_an_oversized_line_ends_that_connection_alone(mm, model):
    other, client = mm.connect(mm.agent()), mm.connect()
    session = other.new_session()
    with suppress(BrokenPipeError, ConnectionResetError):
        client.send(b"x" * (MAX_MESSAGE_BYTES + 1) + b"\n")
    assert "32 MiB" in client.receive()["error"]["message"]
    with pytest.raises((EOFError, ConnectionResetError)):
        client.receive()
    model.say("Fine.")
    assert other.prompt(session, "And you?")["answer"] == "Fine."


def test_a_client_that_stops_reading_is_dropped_and_its_turn_cancelled(mm, model):
    client, other = mm.connect(mm.agent()), mm.connect()
    model.say(held := Held())
    client.start_prompt(client.new_session(), "Go.")
    wait_until(held.arrived.is_set)
    with pytest.raises((BrokenPipeError, ConnectionResetError)):
        for _ in range(100):
            client.send(request("unknown", id="x" * (1 << 20)))  # the reply echoes the id
    wait_until(held.abandoned.is_set)
    wait_until(lambda: other.call("_mm/status")["sessions"] == [])


def test_a_client_that_does_not_read_does_not_hold_up_a_stop(mm, model):
    client = mm.connect(mm.agent(hooks={"sessionEnd": [mm.hook("end")]}))
    model.say(Answer(["x" * 100_000] * 20))
    session = client.new_session()
    client.start_prompt(session, "Go.")
    other = mm.connect()
    wait_until(lambda: model.requests and not other.call("_mm/status")["sessions"][0]["busy"])
    mm.stop_daemon()
    assert len(mm.hook_inputs("end")) == 1


def test_a_second_prompt_is_refused_and_leaves_no_mark(mm, model):
    client = mm.connect(mm.agent())
    session = client.new_session()
    model.say(held := Held("First."), "Third.")
    first = client.start_prompt(session, "One.")
    with pytest.raises(RpcError, match="is busy"):
        client.prompt(session, "Two.")
    held.release()
    assert client.result(first)["stopReason"] == "end_turn"
    client.prompt(session, "Three.")
    assert model.requests[-1].contents("user") == ["One.", "Three."]
    assert fault_in(model.requests[-1].messages) is None


def test_a_cancel_in_the_same_write_as_its_prompt_is_not_lost(mm, model):
    client = mm.connect(mm.agent())
    session = {"sessionId": client.new_session()}
    model.say(Held())
    prompt = request(
        "session/prompt", id=9, params=session | {"prompt": [{"type": "text", "text": "Go."}]}
    )
    cancel = request("session/cancel", params=session)
    client.send(f"{json.dumps(prompt)}\n{json.dumps(cancel)}\n".encode())
    assert client.result(9)["stopReason"] == "cancelled"


def test_a_folder_whose_real_name_is_not_text_gets_an_error(mm, model):
    (mm.root / "\udcff").mkdir()
    (mm.root / "link").symlink_to(mm.root / "\udcff")
    client = mm.connect(mm.agent())
    with pytest.raises(RpcError, match="UTF-8"):
        client.call("session/new", cwd=str(mm.root / "link"), mcpServers=[])


def test_the_client_in_the_reference_works(mm, model):
    (source,) = examples("reference/protocol.md", "python")
    mm.ctl("start", status=0)
    model.say(call("bash", command="touch made"), Answer(["It was ", "declined."]))
    script = mm.write("ask.py", source)
    done = mm.command(sys.executable, script, mm.socket, mm.agent(), "Go.", status=0)
    assert done.stdout == "It was declined.\n"
    assert not (mm.cwd / "made").exists()


def test_the_reference_names_every_method():
    page = (ROOT / "docs/reference/protocol.md").read_text()
    source = "".join(path.read_text() for path in (ROOT / "mmd/rpc").glob("*.py"))
    methods = set(re.findall(r'"((?:_mm|session)/\w+)"', source))
    assert {method for method in methods if not re.search(f"`{method}[` ]", page)} == set()


def test_half_an_emoji_does_not_cost_a_prompt_its_answer(mm, model):
    model.say("Fine.")
    client = mm.connect(mm.agent())
    assert client.prompt(client.new_session(), "cut \ud83d, whole 🙂")["answer"] == "Fine."
    assert model.requests[-1].last == "cut ?, whole 🙂"
