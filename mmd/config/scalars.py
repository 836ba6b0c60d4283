"""Values with a syntax of their own. Each function raises an error at the node that it is given."""

import os
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from mmd.config.nodes import Node
from mmd.config.reader import Section
from mmd.config.sources import absolute
from mmd.config.suggest import quoted

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600}
_MAX_SECONDS = 30 * 86400
_BYTES = {"": 1} | {
    prefix + suffix: 1 << shift
    for prefix, shift in (("k", 10), ("m", 20), ("g", 30))
    for suffix in ("", "b", "ib")
}
_WASM_PAGE, _WASM_SPACE = 64 << 10, 4 << 30


def seconds(written: str | float, node: Node) -> float:
    amount = _amount(written, _SECONDS)
    if not 0 < amount <= _MAX_SECONDS:
        wanted = "seconds, or such as 500ms, 30s or 2m; above zero and 30 days at most"
        raise node.error(f"{quoted(str(written))} is not a duration: write {wanted}")
    return amount


def memory_size(written: str | float, node: Node) -> int:
    amount = _amount(written, _BYTES)
    if not _WASM_PAGE <= amount <= _WASM_SPACE:
        raise node.error("memory must be from 64KiB to 4GiB, with its unit, such as 64MiB")
    return int(amount)


def dollars(written: str | float, node: Node) -> float:
    text = str(written).removeprefix("$")
    if not re.fullmatch(r"([0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)([eE]-[0-9]{1,2})?", text):
        raise node.error(f"{quoted(str(written))} is not an amount of dollars, such as 2.50")
    return float(text)


def inner_path(written: str) -> str | None:
    """Return the clean form of a path that stays strictly inside its folder, or else None."""
    path = PurePosixPath(written)
    if path.is_absolute() or not path.parts or ".." in path.parts or path.parts[0] == "~":
        return None
    return str(path)


def _amount(written: str | float, units: Mapping[str, float]) -> float:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+) ?([a-z]*)", str(written).lower())
    return float(found[1]) * units.get(found[2], 0) if found else 0


def file_path(written: str, node: Node) -> str:
    return absolute(written, os.path.dirname(node.origin.file))


def check_url(url: str | None, node: Node) -> None:
    # The value stays out of the message: an address can hold a password.
    if url and not re.fullmatch(r"https?://[^\s/]\S*", url, re.IGNORECASE):
        raise node.error("an address must start with http:// or https:// and hold no space")


def check_headers(headers: Mapping[str, str], node: Node) -> None:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise node.at(name).error(f"{quoted(name)} cannot name an HTTP header")
        if re.search(r"[\0-\x08\n-\x1f\x7f]", value):
            raise node.at(name).error(f"the header {name} holds a line end or a control character")


def one_of(entry: Section, label: str, companions: Mapping[str, tuple[str, ...]]) -> None:
    """Check that `entry` has just one of these keys, and no key that goes with another."""
    chosen = [key for key in companions if getattr(entry, key)]
    if not chosen:
        raise entry.node.error(f"{label} needs {' or '.join(companions)}")
    if len(chosen) > 1:
        raise entry.node.error(f"{label} needs {chosen[0]} or {chosen[1]}, not both")
    for keys in companions.values():
        for key in keys:
            if key not in companions[chosen[0]] and getattr(entry, key):
                owners = " or ".join(owner for owner in companions if key in companions[owner])
                raise entry.node.at(key).error(f"{key} goes with {owners}, not with {chosen[0]}")
