"""Spans as the body of an OTLP request. Importing and encoding are slow: use a thread."""

import base64
import gzip
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span, Status

from mmclient import contract
from mmd.telemetry.conventions import describe
from mmd.telemetry.settings import Destination, Pairs
from mmd.telemetry.spans import TracedSpan

_LARGEST_INTEGER = 2**63 - 1
_ID_FIELDS = ("traceId", "spanId", "parentSpanId")


def encode(spans: Sequence[TracedSpan], destination: Destination) -> bytes:
    request = ExportTraceServiceRequest()
    scopes: dict[Pairs, ScopeSpans] = {}
    for traced in spans:
        resource = traced.settings.resource
        if resource not in scopes:
            group = request.resource_spans.add()
            _add_attributes(group.resource.attributes, dict(resource))
            scope = {"name": "mm", "version": contract.VERSION}
            scopes[resource] = group.scope_spans.add(scope=scope)
        _fill(scopes[resource].spans.add(), traced)
    body = _as_json(request) if destination.is_json else request.SerializeToString()
    return gzip.compress(body, compresslevel=1) if destination.gzip else body


def _fill(message: Span, traced: TracedSpan) -> None:
    span, context = traced.span, traced.context
    name, attributes, is_client = describe(traced)
    message.trace_id = context.trace_id.to_bytes(16)
    message.span_id = context.span_id.to_bytes(8)
    if traced.parent:
        message.parent_span_id = traced.parent.span_id.to_bytes(8)
    if context.state:
        message.trace_state = context.state
    message.name = name
    message.kind = Span.SPAN_KIND_CLIENT if is_client else Span.SPAN_KIND_INTERNAL
    message.start_time_unix_nano = started = int(span.started * 1e9)
    message.end_time_unix_nano = started + int((span.duration_ms or 0) * 1e6)
    if attributes["error.type"]:
        message.status.code = Status.STATUS_CODE_ERROR
    _add_attributes(message.attributes, attributes)


def _add_attributes(field: Any, attributes: Mapping[str, object]) -> None:
    for key, value in attributes.items():
        if value is None:
            continue
        slot = field.add(key=key).value
        if isinstance(value, str):
            slot.string_value = value
        elif isinstance(value, bool):
            slot.bool_value = value
        elif isinstance(value, int):
            slot.int_value = min(value, _LARGEST_INTEGER)
        elif isinstance(value, float):
            slot.double_value = value
        elif isinstance(value, list):
            for text in value:
                slot.array_value.values.add(string_value=text)


def _as_json(request: ExportTraceServiceRequest) -> bytes:
    """Unlike protobuf's own JSON, OTLP's has ids in hex and enums as numbers."""
    document = MessageToDict(request, use_integers_for_enums=True)
    for group in document["resourceSpans"]:
        for span in group["scopeSpans"][0]["spans"]:
            for name in span.keys() & _ID_FIELDS:
                span[name] = base64.b64decode(span[name]).hex()
    return msgspec.json.encode(document)
