"""Reads nodes as the types that a `Section` declares, so that `no` or `007` mean what was meant."""

import re
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

from msgspec import Meta, Struct
from msgspec import inspect as types

from mmd.config.nodes import Node
from mmd.config.suggest import nearest, quoted

_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_WHOLE_NUMBER = re.compile(r"-?[0-9][0-9_]{0,18}")


class Section(Struct, kw_only=True, rename="camel", forbid_unknown_fields=True, dict=True):
    # Subclasses' docstrings go into the JSON Schema. `node` is no field, so that it stays out.
    if TYPE_CHECKING:
        node: Node


S = TypeVar("S", bound=Section)


def doc(description: str, *, if_empty: str = "") -> Meta:
    """Describe a key. With `if_empty`, an empty value is an error that gives this advice."""
    return Meta(description=description, extra={"if_empty": if_empty})


def read(node: Node, section: type[S], label: str) -> S:
    return cast(S, _read(node, _type_of(section), label))


_type_of = cache(types.type_info)


def _read(node: Node, kind: types.Type, label: str) -> Any:
    match kind:
        case types.Metadata():
            return _read(node, kind.type, label)
        case types.AnyType():
            return node.data()
        case types.UnionType():
            return _read(node, _choose(node, kind), label)
        case types.StructType():
            return _section(node, kind, label)
        case types.DictType():
            entries = _entries(node, label).items()
            return {key: _read(child, kind.value_type, key) for key, child in entries}
        case types.ListType():
            items = node.value if isinstance(node.value, list) else [node]
            return [_read(item, kind.item_type, f"an entry of {label}") for item in items]
    return _scalar(node, kind, label)


def _choose(node: Node, union: types.UnionType) -> types.Type:
    """Return the union's last member for a mapping, and its first for anything else."""
    members = [kind for kind in union.types if not isinstance(kind, types.NoneType)]
    return members[-1 if isinstance(node.value, dict) else 0]


def _entries(node: Node, label: str) -> dict[str, Node]:
    if node.empty:
        return {}
    if not isinstance(node.value, dict):
        found = "a list" if isinstance(node.value, list) else "text"
        raise node.error(f"{label} must hold keys and values (key: value), not {found}")
    return node.value


def _section(node: Node, kind: types.StructType, label: str) -> Section:
    fields = {field.encode_name: field for field in kind.fields}
    values = {}
    for key, child in _entries(node, label).items():
        if not (field := fields.get(key)):
            if kind.forbid_unknown_fields:
                raise child.error(f"unknown key {quoted(key)} in {label}{nearest(key, fields)}")
        elif not child.empty:
            values[field.name] = _read(child, field.type, key)
        elif advice := (getattr(field.type, "extra", None) or {}).get("if_empty"):
            raise child.error(f"{key} is empty; {advice}")
    for key, field in fields.items():
        if field.required and field.name not in values:
            raise node.error(f"{label} needs a value for {key}")
    section = cast(Section, kind.cls(**values))
    section.node = node
    return section


def _scalar(node: Node, kind: types.Type, label: str) -> str | int | bool:
    text = node.value
    if not isinstance(text, str):
        found = "a list" if isinstance(text, list) else "keys and values"
        raise node.error(f"{label} must be one value, not {found}; quote it if it is text")
    if node.empty:
        raise node.error(f'{label} is empty; write "" if that is meant')
    match kind:
        case types.BoolType():
            if text.lower() not in _SWITCHES:
                raise node.error(f"{label} must be true or false, not {quoted(text)}")
            return _SWITCHES[text.lower()]
        case types.IntType(ge=least):
            number = int(text.replace("_", "")) if _WHOLE_NUMBER.fullmatch(text) else -1
            if number < (least or 0):
                wanted = f"a whole number, {least or 0} or more"
                raise node.error(f"{label} must be {wanted}, not {quoted(text)}")
            return number
        case types.LiteralType() if text not in kind.values:
            hint = nearest(text, map(str, kind.values))
            raise node.error(f"{label} cannot be {quoted(text)}{hint}")
        case types.StrType(min_length=1) if not text.strip():
            raise node.error(f"{label} is empty")
    if "\0" in text:
        raise node.error(f"{label} holds a NUL character")
    return text
