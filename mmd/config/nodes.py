"""YAML and JSON as a bounded tree whose every value knows where it was written."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct, structs
from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from mmd.config.sources import Source
from mmd.config.suggest import quoted
from mmd.config.values import Origin
from mmd.errors import ConfigError

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 64
MAX_VALUES = 100_000
MAX_CHARACTERS = 8 << 20

_NULLS = ("", "~", "null", "Null", "NULL")
_TRUTHS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,18})")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")
_UNFIT_FOR_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_STANDARD_TAGS = [f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map")]


class Node(Struct, frozen=True):
    value: "str | list[Node] | dict[str, Node]"
    origin: Origin
    """Where it stands. A value in a mapping stands at its key, and a repeated one at its alias."""
    plain: bool = False
    """Whether it is a scalar with no quotes, which may be something other than text."""
    text_line: int = 0
    """The line on which a scalar's text starts."""

    @property
    def empty(self) -> bool:
        return self.plain and self.value in _NULLS

    @property
    def keys(self) -> list[str]:
        """The keys that have a value."""
        entries = self.value if isinstance(self.value, dict) else {}
        return [key for key, node in entries.items() if not node.empty]

    def at(self, *path: str | int) -> "Node":
        """Return the node at this path, or the deepest one on the way that exists."""
        node = self
        for step in path:
            if isinstance(node.value, dict) and isinstance(step, str):
                node = node.value.get(step, node)
            elif isinstance(node.value, list) and isinstance(step, int):
                node = node.value[step]
        return node

    def error(self, cause: str) -> ConfigError:
        return ConfigError(f"{self.origin}: {cause}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this node's file and line to an error that has none."""
        try:
            yield
        except ConfigError as error:
            raise self.error(str(error)) from None

    def data(self) -> Any:
        """Convert to JSON data, for values whose type mm does not know."""
        if isinstance(self.value, dict):
            return {key: node.data() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.data() for node in self.value]
        if not self.plain:
            return self.value
        if _INTEGER.fullmatch(self.value):
            return int(self.value)
        if _DECIMAL.fullmatch(self.value) and math.isfinite(float(self.value)):
            return float(self.value)
        return None if self.empty else _TRUTHS.get(self.value, self.value)


def decode(source: Source, errors: str = "strict") -> str:
    try:
        return source.content.decode(json.detect_encoding(source.content), errors)
    except UnicodeDecodeError as error:
        line = source.content.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{source.path}:{line}: this is not UTF-8; save it as UTF-8") from None


def parse_json(text: str, file: str) -> Node:
    try:
        json.loads(text, parse_int=float)
    except json.JSONDecodeError as error:
        raise ConfigError(f"{file}:{error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise ConfigError(f"{file}:1: values are nested more than {MAX_DEPTH} deep") from None
    # JSON is YAML, but for its tabs and for a few characters that it need not escape.
    escaped = _UNFIT_FOR_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return parse_yaml(escaped.replace("\t", " "), file)


def parse_yaml(text: str, file: str) -> Node:
    try:
        return _Composer(text, file).document()
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{file}:{line}: a control character is not allowed here") from None
    except MarkedYAMLError as error:
        raise ConfigError(_explain(error, text, file)) from None
    except (ValueError, OverflowError, AssertionError) as error:  # a wild escape or %YAML line
        raise ConfigError(f"{file}:1: not valid YAML: {error}") from None


def _explain(error: MarkedYAMLError, text: str, file: str) -> str:
    mark, start = error.problem_mark, error.context_mark
    cause = f"not valid YAML: {error.problem}"
    if text[mark.index : mark.index + 1] == "\t":
        cause = "YAML allows no tab here; use spaces"
    elif 0 <= (space := text.find("\xa0")) < mark.index:
        line = text.count("\n", 0, space) + 1
        cause += f"; line {line} holds a no-break space, which YAML does not take for a space"
    elif "alias" in (error.context or "") or "mapping values" in error.problem:
        cause += "; check the indentation, and quote text that starts with * or holds ': '"
    elif start and start.line != mark.line:
        cause += f" ({error.context} from line {start.line + 1})"
    return f"{file}:{mark.line + 1}: {cause}"


class _Composer:
    """Builds nodes from the parser's events, so that it stops as soon as a limit is passed."""

    def __init__(self, text: str, file: str) -> None:
        self._file = file
        self._events = YAML(typ="safe", pure=True).parse(text)
        self._anchors: dict[str, Node] = {}
        self._values = self._characters = 0

    def document(self) -> Node:
        root = Node("", Origin(self._file, 1), plain=True)
        for event in self._events:
            if isinstance(event, events.NodeEvent):
                node = self._node(event, 0)
                if not (root.empty or node.empty):
                    raise node.error("a second YAML document starts here; remove the ---")
                root = root if node.empty else node
        return root

    def _node(self, event: Any, depth: int) -> Node:
        here = Node("", Origin(self._file, event.start_mark.line + 1, event.start_mark.column))
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise here.error(f"*{event.anchor} names no anchor above; quote it if it is text")
            node = structs.replace(self._anchors[event.anchor], origin=here.origin)
            self._count_repeat(node, depth, here)
            return node
        if event.tag and event.tag not in _STANDARD_TAGS:
            raise here.error(f"the tag {quoted(event.tag)} means nothing here; quote it if text")
        if isinstance(event, events.ScalarEvent):
            plain = not (event.style or event.tag)
            text_line = here.origin.line + (event.style in ("|", ">"))
            node = Node(_whole(event.value, here), here.origin, plain, text_line)
            self._count(node, depth, here)
        else:
            self._count(here, depth, here)
            children = list(self._children(depth + 1))
            is_list = isinstance(event, events.SequenceStartEvent)
            node = Node(children if is_list else _mapping(children), here.origin)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            yield self._node(event, depth)

    def _count(self, node: Node, depth: int, here: Node) -> None:
        self._values += 1
        self._characters += len(node.value if isinstance(node.value, str) else "")
        if depth > MAX_DEPTH:
            raise here.error(f"values are nested more than {MAX_DEPTH} deep")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            bounds = f"{MAX_VALUES:,} values or {MAX_CHARACTERS >> 20} MiB of text"
            raise here.error(f"the file holds more than {bounds}, with its aliases expanded")

    def _count_repeat(self, node: Node, depth: int, here: Node) -> None:
        self._count(node, depth, here)
        if isinstance(node.value, dict):
            self._characters += sum(map(len, node.value))
        if not isinstance(node.value, str):
            for child in node.value.values() if isinstance(node.value, dict) else node.value:
                self._count_repeat(child, depth + 1, here)


def _whole(text: str, here: Node) -> str:
    """Join the surrogate pairs that JSON's escapes use."""
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise here.error("an escape here stands for half of a character (a surrogate)") from None


def _mapping(children: list[Node]) -> dict[str, Node]:
    entries: dict[str, Node] = {}
    for key, node in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.error("a key must be text; quote a value that starts with { or [")
        if first := entries.get(key.value):
            raise key.error(f"duplicate key {quoted(key.value)}, first on line {first.origin.line}")
        entries[key.value] = structs.replace(node, origin=key.origin)
    if merged := entries.pop("<<", None):
        for defaults in merged.value if isinstance(merged.value, list) else [merged]:
            if not isinstance(defaults.value, dict):
                raise merged.error("<< takes a mapping, or a list of them")
            for name, node in defaults.value.items():
                entries.setdefault(name, node)
    return entries
