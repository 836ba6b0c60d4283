"""The standard variables, trace context, sampling and the queue's bounds."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmd.errors import MmError
from mmd.store.records import Span
from mmd.telemetry import queues
from mmd.telemetry.settings import CAPTURE_VARIABLE, read_settings
from mmd.telemetry.spans import SpanContext
from mmd.telemetry.tracing import MAX_TEXT_CHARACTERS, open_export

ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector.invalid/base/"}
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def test_the_variables_for_traces_come_first():
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "a=1", "OTEL_EXPORTER_OTLP_TRACES_HEADERS": " b = 2=3 ,"}
    destination = read_settings(ENDPOINT | env).destination
    assert destination.url == "http://collector.invalid/base/v1/traces"
    assert destination.headers == (("b", "2=3"),)


@pytest.mark.parametrize("env", [{"OTEL_SDK_DISABLED": "TRUE"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_switching_off(env):
    assert read_settings(ENDPOINT | env) is None


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("EXPORTER_OTLP_ENDPOINT", "collector.invalid:4318"),
        ("EXPORTER_OTLP_TRACES_ENDPOINT", "http://[dummy"),
        ("EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("EXPORTER_OTLP_TIMEOUT", "10s"),
        ("EXPORTER_OTLP_HEADERS", "Bearer dummy"),
        ("EXPORTER_OTLP_HEADERS", "a=dummy%0D%0Ab: c"),
        ("RESOURCE_ATTRIBUTES", "=dummy"),
        ("TRACES_SAMPLER", "jaeger_remote"),
    ],
)
def test_a_bad_value_names_its_variable_and_is_not_quoted(name, value):
    with pytest.raises(MmError, match=f"^OTEL_{name} ") as raised:
        read_settings(ENDPOINT | {f"OTEL_{name}": value})
    assert value not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        (f"00-{TRACE}-{PARENT}-03", True),
        (f"01-{TRACE}-{PARENT}-01-more", True),
        (f"00-{TRACE}-{PARENT}-01-more", False),
        (f"ff-{TRACE}-{PARENT}-01", False),
        (f"00-{TRACE.upper()}-{PARENT}-01", False),
        (f"00-{'0' * 32}-{PARENT}-01", False),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        ("", False),
    ],
)
def test_traceparent(text, valid):
    context = SpanContext.parse(text, "")
    assert (context and context.traceparent) == (f"00-{TRACE}-{PARENT}-01" if valid else None)


@given(st.integers(1, 2**128 - 1), st.integers(1, 2**64 - 1), st.booleans())
def test_a_context_survives_its_traceparent(trace_id, span_id, sampled):
    context = SpanContext(trace_id, span_id, sampled)
    assert SpanContext.parse(context.traceparent, "") == context


def queued(collector, env, count, text=""):
    """How many of some questions wait in the queue. The event loop never gets to send them."""

    async def run():
        all_queues = queues.Queues()
        env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
        export = open_export(all_queues, env, pytest.fail)
        for number in range(count):
            span = Span(number, None, "session", "agent", "question", "agent", "", 0)
            export.start(span)
            export.annotate(span, {}, {"input": text})
            export.end(span)
        return len(all_queues.of(read_settings(env).destination))

    return asyncio.run(run())


def test_the_queue_is_bounded_in_spans_and_in_text(collector):
    assert queued(collector, {}, 10_000, "x" * 100_000) == queues.MAX_QUEUED_SPANS
    kept = queued(collector, {CAPTURE_VARIABLE: "true"}, 300, "x" * 100_000)
    assert kept == queues.MAX_QUEUED_CHARACTERS // MAX_TEXT_CHARACTERS


def test_samplers(collector):
    unsampled = {"TRACEPARENT": f"00-{TRACE}-{PARENT}-00"}
    assert queued(collector, {"OTEL_TRACES_SAMPLER": "always_off"}, 9) == 0
    assert queued(collector, {"OTEL_TRACES_SAMPLER": "always_on"} | unsampled, 9) == 9
    quarter = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": ".25"}
    assert 800 < queued(collector, quarter, 4000) < 1200
