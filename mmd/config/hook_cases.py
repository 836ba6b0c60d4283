"""Reads the `hookTests` of one file."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from mmd.config import scalars
from mmd.config.hook_events import EVENTS
from mmd.config.nodes import Node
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
    return HookTest(name, node.origin, event.name, given, expected, _texts(entry), _copies(entry))


def _texts(entry: CaseEntry) -> dict[str, str]:
    node = entry.node.at("files")
    texts = entry.files if isinstance(entry.files, dict) else {}
    return {_inner_path(name, node.at(name)): text for name, text in texts.items()}


def _copies(entry: CaseEntry) -> tuple[str, ...]:
    node = entry.node.at("files")
    names = entry.files if isinstance(entry.files, list) else []
    return tuple(_inner_path(name, node.at(index)) for index, name in enumerate(names))


def _inner_path(written: str, node: Node) -> str:
    if (path := scalars.inner_path(written)) is None:
        raise node.error(f"{quoted(written)} is not a relative path inside the case's directory")
    return path


def _fields(section: Section | None, valid: Sequence[str], label: str) -> dict[str, Any]:
    if section is None:
        return {}
    fields: dict[str, Any] = _written(section)
    for key in fields:
        if key not in valid:
            cause = f"{quoted(key)} is no part of {label}{nearest(key, valid)}"
            raise section.node.at(key).error(cause)
    return fields


def _written(value: Any) -> Any:
    """Convert sections back to the keys that were written."""
    if isinstance(value, list):
        return [_written(item) for item in value]
    if not isinstance(value, Section):
        return value
    pairs = zip(value.__struct_encode_fields__, structs.astuple(value), strict=True)
    return {key: _written(item) for key, item in pairs if item is not None}
