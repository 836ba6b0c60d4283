"""Reads and writes git's configuration files."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mmd.sandbox.safe_files import read_text

MAX_INCLUDES = 50

_QUOTED = r'(?:[^"\\\n]|\\.)*'
_TOKEN = re.compile(
    rf"""\[(?P<section>[\w.-]+)(?:[ \t]+"(?P<subsection>{_QUOTED})")?[ \t]*\]
      | (?P<key>[A-Za-z][\w-]*)[ \t]*(?:=(?P<raw>(?:"{_QUOTED}"|\\.|[^"\\\n\#;])*))?
      | [\#;][^\n]*""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE_OR_QUOTE = re.compile(r'\\(.)|"', re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}


class Entry(NamedTuple):
    section: str
    subsection: str | None
    key: str
    value: str

    @property
    def name(self) -> str:
        """Return `section.key`, which is in lower case."""
        return f"{self.section}.{self.key}"

    @property
    def is_include(self) -> bool:
        return self.name in ("include.path", "includeif.path")


def parse(text: str) -> list[Entry]:
    entries = []
    section = ""
    subsection = None
    for token in _TOKEN.finditer(text.replace("\r\n", "\n")):
        if token["section"]:
            section, _, dotted = token["section"].lower().partition(".")
            quoted = token["subsection"]
            subsection = dotted or None if quoted is None else re.sub(r"\\(.)", r"\1", quoted)
        elif token["key"] and section:
            value = "true" if token["raw"] is None else _unquote(token["raw"])
            entries.append(Entry(section, subsection, token["key"].lower(), value))
    return entries


def render(entries: Iterable[Entry]) -> bytes:
    lines = []
    for section, subsection, key, value in entries:
        header = section if subsection is None else f"{section} {_quote(subsection)}"
        lines.append(f"[{header}]\n\t{key} = {_quote(value)}\n")
    return os.fsencode("".join(lines))


def path_of(value: str, folder: str, home: str) -> str:
    """Return the absolute path that a value names."""
    value = value.replace("\0", "")
    return os.path.normpath(os.path.join(folder, home + value[1:] if value[:2] == "~/" else value))


def with_includes(files: Iterable[str], home: str) -> Iterator[tuple[str, list[Entry]]]:
    """Yield each file and each that it may include, with its entries. A missing one has none."""
    queue = list(dict.fromkeys(files))
    for file in queue:
        entries = parse(read_text(file))
        yield file, entries
        for entry in entries:
            if entry.is_include and len(queue) < MAX_INCLUDES:
                included = path_of(entry.value, os.path.dirname(file), home)
                if included not in queue:
                    queue.append(included)


def last_value(entries: Iterable[Entry], name: str) -> str | None:
    values = [entry.value for entry in entries if entry.name == name]
    return values[-1] if values else None


def _unquote(raw: str) -> str:
    # Spaces that a backslash or a quote protects are not at the very end of `raw`.
    return _ESCAPE_OR_QUOTE.sub(
        lambda found: _ESCAPES.get(found[1], found[1] or ""), raw.strip(" \t")
    )


def _quote(value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'
