"""The `hookTests` of one file, checked against their events."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from mmd.config.hook_events import EVENTS
from mmd.config.reader import Section
from mmd.config.shape import CaseEntry
from mmd.config.suggest import nearest, quoted
from mmd.config.values import HookTest


def read_case(entry: CaseEntry) -> HookTest:
    event, node = EVENTS[entry.event], entry.node
    given = _fields(entry.input, (*event.inputs, "agent", "asked"), f"the input of {event.name}")
    expected = _fields(
        entry.expect,
        ("outcome", "reason", "context", "hook", *event.rewrites),
        f"what {event.name} can change",
    )
    if event.subject and event.subject not in given:
        raise node.at("input").error(f"a {event.name} case needs input.{event.subject}")
    if not expected:
        raise node.at("expect").error("expect is empty, so this case could never fail")
    name = entry.name or f"{event.name} on line {node.origin.line}"
    return HookTest(name, node.origin, event.name, given, expected)


def _fields(section: Section | None, valid: Sequence[str], label: str) -> dict[str, Any]:
    if section is None:
        return {}
    fields = _written(section)
    for key in fields:
        if key not in valid:
            cause = f"{quoted(key)} is no part of {label}{nearest(key, valid)}"
            raise section.node.at(key).error(cause)
    return fields


def _written(section: Section) -> dict[str, Any]:
    pairs = zip(section.__struct_encode_fields__, structs.astuple(section), strict=True)
    return {
        key: _written(value) if isinstance(value, Section) else value
        for key, value in pairs
        if value is not None
    }
