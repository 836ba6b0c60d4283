"""Servers that misbehave, through the real commands."""

import itertools
import json
import socket

import pytest

from tests.support import Answer, Call, Held, Raw, RpcError, call, http_error, sse, wait_until

HTML = {"Content-Type": "text/html", "Retry-After": "0"}
PAGE = b"<html><head><title>Bad Gateway</title></head>" + b"<p>filler</p>" * 5000
STOP = {"choices": [{"delta": {}, "finish_reason": "stop"}]}


def text(content):
    return {"choices": [{"delta": {"content": content}}]}


def fragment(arguments, name="bash", **fields):
    function = {"name": name, "arguments": arguments}
    return {"choices": [{"delta": {"tool_calls": [{"function": function, **fields}]}}]}


ONE, TWO = ({"command": f"echo {word} >> log"} for word in ("one", "two"))
one, two = json.dumps(ONE), json.dumps(TWO)
ODD_CALLS = {
    "no id": [fragment(one, index=0), fragment(two, index=1)],
    "repeated id": [fragment(one, index=0, id="a"), fragment(two, index=1, id="a")],
    "no index": [fragment(one, id="a"), fragment(two[:5], id="b"), fragment(two[5:], None)],
    "neither": [fragment(one), fragment(""), fragment(two, None)],
    "repeated id and no index": [fragment(one, id="a"), fragment(two, id="a")],
    "one index for all": [fragment(one, index=0, id="a"), fragment(two, index=0, id="b")],
    "objects": [fragment(ONE, index=0, id="a"), fragment(TWO, index=1, id="b")],
    "interleaved": [
        fragment(one[:5], index=0, id="a"),
        fragment(two, index=1, id="b"),
        fragment(one[5:], None, index=0),
    ],
    "name in every fragment": [
        *(fragment(piece, index=0, id="a") for piece in (one[:5], one[5:], "")),
        fragment(two, index=1, id="b"),
    ],
}


@pytest.mark.parametrize("fragments", ODD_CALLS.values(), ids=ODD_CALLS)
def test_odd_tool_calls_run_once_each_under_ids_of_their_own(mm, model, fragments):
    stream = Raw(sse(*fragments, STOP))
    model.say(stream, stream, "done")
    mm.run(mm.agent(yolo=True), "-p", "go", status=0)
    assert mm.read("log").split() == ["one", "two"] * 2
    history = model.requests[-1].messages
    ids = [made["id"] for message in history for made in message.get("tool_calls", [])]
    assert ids == [message["tool_call_id"] for message in history if message["role"] == "tool"]
    assert len(set(ids)) == 4


def test_bad_calls_leave_a_history_that_strict_servers_take(mm, model):
    model.say(Answer(calls=[Call("bash", '{"command": "ls'), Call("no such", "[1]")]), "done")
    mm.run(mm.agent(yolo=True), "-p", "go", status=0)
    assert [made["function"] for made in model.requests[1].messages[-3]["tool_calls"]] == [
        {"name": "bash", "arguments": "{}"},
        {"name": "no_such", "arguments": "{}"},
    ]


def test_every_legal_form_of_an_event_stream_is_read(mm, model):
    body = (
        ': comment\r\n\r\nevent: chunk\r\ndata:{"choices":[]}\r\n\r\ndata:\r\n\r\n'
        'data: {"choices":\r\ndata: [{"delta":{"content":"é🦀"}}]}\r\n\r\ndata: [DONE]'
    ).encode()
    model.say(Raw([bytes([byte]) for byte in body]))
    assert mm.run(mm.agent(), "-p", "go", status=0).stdout == "é🦀\n"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Raw(sse(text("half"), {"error": {"message": "out of credit"}})), "error: out of credit"),
        (Raw(PAGE, 502, HTML), "HTTP 502: Bad Gateway; gave up after 3 retries"),
        (Raw(PAGE, 200, HTML), "a web page: Bad Gateway"),
        (Raw(sse("not JSON", "[DONE]")), "cannot read"),
        (Raw(b'data: {"choices":[{"delta":{"content":"\xff"}}]}\n\n'), "cannot read"),
        (Raw(sse({"choices": 7})), "cannot read"),
        (Raw(sse(text("half"), {"choices": [{"finish_reason": "content_filter"}]})), "filter"),
        (http_error(429, "slow down", {"Retry-After": "3600"}), "asks to wait 3600 s"),
        (http_error(429, "slow", {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), "asks to wait"),
        (lambda _: Raw(itertools.repeat(b"x" * 2**20)), "more than 64 MiB"),
        (lambda _: Raw(itertools.repeat(sse(text("x" * 2**20)))), "16,000,000 characters"),
        (lambda _: Raw(sse(fragment("{}", index=n)) for n in itertools.count()), "1024 tool calls"),
    ],
)
def test_a_failure_is_one_short_message_and_no_answer(mm, model, reply, cause):
    model.always(reply)
    done = mm.run(mm.agent(), "-p", "go", status=1)
    assert cause in done.stderr.splitlines()[-1]
    assert len(done.stderr) < 1000
    assert done.stdout == ""


def test_a_dead_server_is_named(mm):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        agent = mm.agent(model={"provider": "openai", "name": "m", "baseUrl": url})
        done = mm.run(agent, "-p", "go", status=1)
    assert f"{url} cannot be reached: Connection refused" in done.stderr


def test_a_busy_server_is_tried_again_visibly(mm, model):
    model.say(http_error(429, "slow down", {"Retry-After": "0.1"}), http_error(503), "done")
    done = mm.run(mm.agent(), "-p", "go", status=0)
    assert "HTTP 429: slow down; retry 1 of 3 in 0.1 s" in done.stderr
    assert "retry 2 of 3" in done.stderr
    assert done.stdout == "done\n"


@pytest.mark.parametrize("broken", [False, True])
def test_a_stream_that_ends_early_is_sent_again_if_nothing_was_shown(mm, model, broken):
    model.say(Raw(sse(text("half")) + b'data: {"cho', broken=broken), "whole")
    assert mm.run(mm.agent(), "-p", "go", status=0).stdout == "whole\n"


def test_a_stream_that_ends_early_is_an_error_once_text_was_shown(mm, model):
    model.say(Raw(sse(text("half"))), "whole")
    client = mm.connect(mm.agent())
    with pytest.raises(RpcError, match="the answer is incomplete"):
        client.prompt(client.new_session(), "go")
    assert client.streamed().startswith("half")
    assert len(model.requests) == 1


def test_a_stream_that_breaks_after_its_last_word_is_whole(mm, model):
    model.say(Raw(sse(text("whole"), STOP), broken=True))
    assert mm.run(mm.agent(), "-p", "go", status=0).stdout == "whole\n"


def test_a_stalled_request_is_dropped_and_sent_again(mm, model):
    def only_comments():
        while not model.closing.wait(0.05):
            yield b": still here\n\n"

    model.say(silent := Held(), Raw(only_comments()), "done")
    done = mm.run(mm.agent(), "-p", "go", env={"MM_MODEL_STALL_SECONDS": 3}, status=0)
    assert done.stderr.count("sent nothing for 3 s") == 2
    wait_until(silent.abandoned.is_set)


def test_a_connection_closed_without_a_word_is_replaced_in_silence(mm, model):
    def hang_up(_):
        raise ConnectionResetError

    model.say(call("bash", command="true"), hang_up, "done")
    done = mm.run(mm.agent(yolo=True), "-p", "go", status=0)
    assert done.stdout == "done\n"
    assert "retry" not in done.stderr


def test_an_option_that_the_server_refuses_is_left_out(mm, model):
    model.say(http_error(422, "Extra inputs are not permitted: stream_options"), "done")
    mm.run(mm.agent(), "-p", "go", status=0)
    assert ["stream_options" in request.body for request in model.requests] == [True, False]
