"""`@path` at the prompt: finding the files that a question names, and completing them."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from mmclient.text import one_line

MAX_COMPLETIONS = 200
_START = r"(?<![^\s(])@"
_WORD = r"(?:\\.|[^\s\\])"
_MENTION = re.compile(rf'{_START}(?:"([^"\n]+)"|({_WORD}+))')
_UNFINISHED = re.compile(rf"{_START}({_WORD}*)$")
_PUNCTUATION = ".,;:!?)'\"`"
_MAX_PATH_CHARACTERS = 4096


def mentioned_files(question: str) -> list[str]:
    """Return the absolute path of each file that a question mentions. `@property` names none."""
    written = (quoted or _unescape(word) for quoted, word in _MENTION.findall(question))
    return list(dict.fromkeys(filter(None, map(_existing, written))))


def _existing(written: str) -> str | None:
    for candidate in (written, written.rstrip(_PUNCTUATION)):
        with suppress(ValueError):  # It holds a NUL.
            path = os.path.expanduser(candidate)
            if os.path.exists(path):
                return os.path.join(os.getcwd(), path)
    return None


def _unescape(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word)


class PromptCompleter(Completer):
    """Completes a slash command at the start of the line, and `@path` anywhere."""

    def __init__(self, commands: Callable[[], dict[str, str]]) -> None:
        self._commands = commands

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if mention := _UNFINISHED.search(typed, max(len(typed) - _MAX_PATH_CHARACTERS, 0)):
            yield from _complete_path(mention[1])
        elif typed.startswith("/"):
            for name, meaning in self._commands().items():
                if name.startswith(typed):
                    yield Completion(name, -len(typed), display_meta=meaning)


def _complete_path(typed: str) -> Iterator[Completion]:
    folder, slash, start = typed.rpartition("/")
    for name in _names(_unescape(folder + slash), _unescape(start)):
        escaped = re.sub(r'[\s\\"]', r"\\\g<0>", name)
        yield Completion(escaped, -len(start), display=one_line(name))


def _names(folder: str, start: str) -> list[str]:
    """Return the names in `folder` that begin with `start`. A hidden one needs its dot typed."""
    names = []
    with suppress(OSError, ValueError), os.scandir(os.path.expanduser(folder) or ".") as entries:
        for entry in entries:
            is_wanted = entry.name.startswith(start) if start else entry.name[0] != "."
            if is_wanted and entry.name.isprintable():
                names.append(f"{entry.name}/" if entry.is_dir() else entry.name)
    return sorted(names)[:MAX_COMPLETIONS]
