"""Traces, from a real daemon to a collector."""

import json
import socket
import ssl
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import call, http_error, wait_until
from tests.support.bounds import start_with
from tests.support.docs import DOCS
from tests.support.servers import tls_context
from tests.telemetry.collector import Collector, attributes

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture(autouse=True)
def _exporting(mm, collector):
    mm.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url


@pytest.fixture
def flushing(mm):
    """A daemon that sends all that is queued when it stops, however busy the machine is."""
    start_with(mm, {"telemetry.queues.FLUSH_SECONDS": 30})


def busy_question(mm, model, **env):
    """A question with a hook, a refusal and a relay. All its text has the word `private`."""
    guard = mm.hook("guard", {"action": "deny", "reason": "private reason"}, matcher="^write$")
    callee = mm.agent("expert")
    agent = mm.agent(
        yolo=True, hooks={"preToolCall": [guard]}, mmConfigs={"expert": {"path": callee}}
    )
    model.say(
        call("bash", command="echo private output; exit 1"),
        call("write", path="private.txt", content="private"),
        call("private name"),
        call("ask_agent", agent="expert", prompt="private relay"),
        "private answer",
    )
    model.say("private reply", to="expert")
    mm.run(agent, "-p", "private question", env=env, status=0)


def test_a_question_is_one_trace_with_no_text(mm, model, collector):
    env = {"OTEL_SERVICE_NAME": "ci", "OTEL_RESOURCE_ATTRIBUTES": "team=a%20b"}
    busy_question(mm, model, **env)
    (question,) = collector.wait_for("invoke_agent agent")
    chat = ("chat agent",)
    assert collector.outline() == [
        (
            "invoke_agent agent",
            *(chat, ("execute_tool bash",)),
            *(chat, ("execute_tool write", ("hook preToolCall",))),
            *(chat, ("execute_tool unnamed",)),
            chat,
            ("execute_tool ask_agent", ("relay expert", ("invoke_agent expert", ("chat expert",)))),
            chat,
        )
    ]
    assert {span.trace_id for span in collector.spans()} == {question.trace_id}
    assert not any(b"private" in body or bytes(mm.root) in body for body in collector.bodies)
    assert (
        attributes(collector.groups()[0].resource).items()
        >= {"service.name": "ci", "team": "a b"}.items()
    )

    request = collector.wait_for("chat agent")[0]
    assert request.kind == request.SPAN_KIND_CLIENT
    assert (
        question.start_time_unix_nano <= request.start_time_unix_nano < request.end_time_unix_nano
    )
    for span, operation in ((question, "invoke_agent"), (request, "chat")):
        assert attributes(span).items() >= {
            ("gen_ai.operation.name", operation),
            ("gen_ai.provider.name", "openai"),
            ("gen_ai.request.model", "agent"),
            ("gen_ai.agent.name", "agent"),
        }
    assert attributes(request)["gen_ai.usage.input_tokens"] > 0
    (command,) = collector.wait_for("execute_tool bash")
    assert command.status.code == command.status.STATUS_CODE_ERROR
    assert attributes(command).items() >= {
        ("error.type", "failed"),
        ("mm.approval.approved_by", "yolo"),
    }
    assert attributes(command).keys() >= {"gen_ai.tool.call.id", "mm.sandboxed"}
    assert attributes(collector.wait_for("execute_tool write")[0])["mm.outcome"] == "refused"


def test_text_is_sent_when_the_variable_asks(mm, model, collector):
    busy_question(mm, model, **{CAPTURE: "SPAN_ONLY"})
    question = attributes(collector.wait_for("invoke_agent agent")[0])
    assert json.loads(question["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "private question"}]}
    ]
    assert "private answer" in question["gen_ai.output.messages"]
    command = attributes(collector.wait_for("execute_tool bash")[0])
    assert json.loads(command["gen_ai.tool.call.arguments"])["command"].startswith("echo private")
    assert "private output" in command["gen_ai.tool.call.result"]
    assert attributes(collector.wait_for("hook preToolCall")[0])["mm.reason"] == "private reason"


def test_captured_text_has_passed_the_filters(mm, model, collector):
    mm.write("notes.txt", "dummy-secret")
    hooks = {
        "preGeneration": [mm.hook("question", {"prompt": "filtered"})],
        "postToolCall": [mm.hook("output", {"output": "filtered"})],
    }
    model.say(call("read", path="notes.txt"), "Done.")
    mm.run(mm.agent(hooks=hooks), "-p", "dummy-secret", env={CAPTURE: "true"}, status=0)
    collector.wait_for("invoke_agent agent")
    sent = b"".join(collector.bodies)
    assert (sent.count(b"filtered"), sent.count(b"dummy-secret")) == (2, 0)


@pytest.mark.usefixtures("flushing")
def test_each_question_has_its_own_trace_and_each_client_its_own_collector(mm, model, collector):
    agent = mm.agent()
    model.say(call("bash", command="true"), "One.", http_error(400, "private"), "Three.", "Four.")
    client = mm.connect(agent)
    client.approve()
    session = client.new_session()
    client.prompt(session, "One")
    client.start_prompt(session, "Two")
    questions = collector.wait_for("invoke_agent agent", 2)
    assert len({span.trace_id for span in questions}) == 2
    assert [attributes(span).get("error.type") for span in questions] == [None, "failed"]
    command = attributes(collector.wait_for("execute_tool bash")[0])
    assert command["mm.approval.approved_by"] == "user" and command["mm.approval.waited_ms"] > 0
    with closing(Collector()) as other:
        mm.run(agent, "-p", "Three", env={"OTEL_EXPORTER_OTLP_ENDPOINT": other.url}, status=0)
        mm.run(agent, "-p", "Four", env={"OTEL_EXPORTER_OTLP_ENDPOINT": None}, status=0)
        mm.stop_daemon()
        assert other.outline() == [("invoke_agent agent", ("chat agent",))]
    assert len(collector.outline()) == 2


@pytest.mark.usefixtures("flushing")
def test_traceparent_is_honoured_and_passed_to_commands_and_hooks(mm, model, collector):
    hook = mm.hook("log", code="open('from-hook', 'w').write(os.environ['TRACEPARENT'])")
    agent = mm.agent(yolo=True, hooks={"preToolCall": [hook]})
    env = {
        "TRACEPARENT": f"00-{TRACE}-{PARENT}-01",
        "TRACESTATE": "vendor=1",
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20dummy-token",
    }
    model.say(call("bash", command="env"), "Done.", "Not sampled.")
    mm.run(agent, "-p", "Go", env=env, status=0)
    mm.run(agent, "-p", "Go", env=env | {"TRACEPARENT": f"00-{TRACE}-{PARENT}-00"}, status=0)
    mm.stop_daemon()
    (question,) = collector.wait_for("invoke_agent agent")
    assert (question.trace_id.hex(), question.parent_span_id.hex()) == (TRACE, PARENT)
    assert question.trace_state == "vendor=1"
    (command,) = collector.wait_for("execute_tool bash")
    (hook_run,) = collector.wait_for("hook preToolCall")
    seen = model.requests[1].last
    assert f"TRACEPARENT=00-{TRACE}-{command.span_id.hex()}-01" in seen
    assert mm.read("from-hook") == f"00-{TRACE}-{hook_run.span_id.hex()}-01"
    assert "dummy-token" not in seen
    path, headers = collector.heads[0]
    assert (path, headers["Authorization"]) == ("/v1/traces", "Bearer dummy-token")


def test_a_callee_with_another_daemon_joins_the_trace(mm, model, collector):
    far = f"env -u MM_TOKEN MM_HOME={mm.root}/far mm {mm.agent('far')} --acp"
    agent = mm.agent(mmConfigs={"remote": {"command": far}})
    model.say("One.", "Two.", to="far")
    for _ in range(2):
        mm.run(agent, "--ask", "remote", "Hello", status=0)
    collector.wait_for("invoke_agent far", 2)
    collector.wait_for("invoke_agent agent", 2)
    tree = ("invoke_agent agent", ("invoke_agent remote", ("invoke_agent far", ("chat far",))))
    assert collector.outline() == [tree, tree]


@pytest.mark.usefixtures("flushing")
def test_json_and_gzip_to_an_exact_address(mm, model, collector):
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/exact",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "TRACEPARENT": f"00-{TRACE}-{PARENT}-01",
    }
    model.say("Hello.")
    mm.run(mm.agent(), "-p", "Hi", env=env, status=0)
    mm.stop_daemon()
    span = json.loads(collector.bodies[-1])["resourceSpans"][0]["scopeSpans"][0]["spans"][-1]
    assert (span["traceId"], span["parentSpanId"], span["kind"]) == (TRACE, PARENT, 1)
    assert collector.heads[0][0] == "/exact"


def test_tls_with_a_client_certificate(mm, model):
    pem = mm.root / "both.pem"
    tls = tls_context(pem)
    tls.verify_mode = ssl.CERT_REQUIRED
    with closing(Collector(tls)) as secure:
        env = {"ENDPOINT": secure.url, "CERTIFICATE": pem, "CLIENT_CERTIFICATE": pem}
        model.say("Hello.")
        mm.run(mm.agent(), "-p", "Hi", env={f"OTEL_EXPORTER_OTLP_{k}": v for k, v in env.items()})
        assert secure.wait_for("invoke_agent agent")


def test_a_bad_endpoint_is_one_notice(mm, model, collector):
    def notices(endpoint, after_first=lambda: True):
        client = mm.connect(mm.agent(), env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
        session = client.new_session()
        for _ in range(3):
            model.say("Fine.")
            assert client.prompt(session, "Hi")["answer"] == "Fine."
            wait_until(after_first)
        return [text for text in map(json.dumps, client.received) if "traces" in text]

    (notice,) = notices("not an address")
    assert "OTEL_EXPORTER_OTLP_ENDPOINT is not a valid" in notice
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://me:dummy-word@127.0.0.1:{closed.getsockname()[1]}"
        (notice,) = notices(url, lambda: "connection failed" in mm.log())
    assert "the connection failed" in notice and "dummy-word" not in notice + mm.log()
    collector.statuses = [307] * 9
    (notice,) = notices(collector.url, lambda: "HTTP 307" in mm.log())
    assert "it answered HTTP 307" in notice
    assert {path for path, _ in collector.heads} == {"/v1/traces"}


def test_a_busy_collector_gets_the_spans_again(mm, model, collector):
    collector.statuses = [503]
    model.say("Hello.")
    mm.run(mm.agent(), "-p", "Hi", status=0)
    collector.wait_for("invoke_agent agent")
    assert collector.outline() == [("invoke_agent agent", ("chat agent",))]


def test_a_collector_that_hangs_holds_up_neither_turns_nor_the_stop(mm, model, collector):
    mm.env["OTEL_EXPORTER_OTLP_TIMEOUT"] = "600000"
    collector.running.clear()
    for _ in range(2):
        model.say("Hello.")
        assert mm.run(mm.agent(), "-p", "Hi", status=0).stderr == ""
        wait_until(lambda: collector.heads)
    mm.stop_daemon()
    assert "Traceback" not in mm.log()


def test_nothing_is_loaded_until_it_is_asked_for(mm, model):
    model.say("Hello.")
    mm.run(mm.agent(), "-p", "Hi", env={"OTEL_EXPORTER_OTLP_ENDPOINT": None}, status=0)
    assert "_upb" not in Path(f"/proc/{mm.pid}/maps").read_text()
    code = "import sys, mmd.service.serving; print([m for m in sys.modules if 'telemetry' in m])"
    assert mm.command(sys.executable, "-c", code).stdout == "['mmd.telemetry']\n"


def test_the_manual_names_every_attribute(mm, model, collector):
    busy_question(mm, model, **{CAPTURE: "true"})
    collector.wait_for("invoke_agent agent")
    page = (DOCS / "reference/telemetry.md").read_text()
    sent = {name for span in collector.spans() for name in attributes(span)}
    assert {name for name in sent if f"`{name}`" not in page} == set()
