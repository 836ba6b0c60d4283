"""What a shell line runs: a wide reading for `deny`, `ask` and hooks, a strict one for `allow`."""

import re
from functools import cached_property, lru_cache

from msgspec import Struct

from mmd.policy.syntax import Command, Script, parse
from mmd.policy.words import ANYTHING, Word
from mmd.policy.wrappers import inner_commands

QUICK_CHARACTERS = 1000
"""A longer line is read in a thread, so that the event loop does not wait for it."""
MAX_CHARACTERS = 1_000_000
MAX_PLAIN_BYTES = 20_000
MAX_WRAPPERS = 32
MAX_WORDS = 100_000

_CONTROL = re.compile(r"[\0-\x08\x0b-\x1f\x7f]")
# These builtins take a variable's name after -v, and run the substitutions in its subscript.
_NAME_TAKERS = ("printf", "test", "[")
_MAY_NAME_A_VARIABLE = re.compile(r"^-v|[*?\[]")
_FILE_NAME = re.compile(r"/([\w.+-]+)$")

Words = tuple[Word, ...]


class ShellLine(Struct, frozen=True, dict=True):
    text: str
    commands: tuple[Words, ...]
    """Every command, wrappers and wrapped alike. A program is named without its folder."""
    programs: tuple[str, ...]
    """Each command's program as it was written."""
    certain: bool
    """False if a part is known only at run time, or cannot be read."""
    readable: bool
    plain: tuple[tuple[str, ...], ...] | None
    """Each command as written, if the line only runs commands with literal arguments."""

    @cached_property
    def argvs(self) -> list[list[str]]:
        """The commands as hooks get them. An expansion stays as it was written."""
        argvs = ([word.text for word in words if word is not ANYTHING] for words in self.commands)
        return [argv for argv in argvs if argv]


@lru_cache(maxsize=16)  # one call's line is read for its hooks, its rules and the sandbox
def read_line(line: str) -> ShellLine:
    if len(line) > MAX_CHARACTERS:
        return ShellLine(line, (), (), certain=False, readable=False, plain=None)
    script = parse(line)
    found = _Collector()
    found.add_script(script, 0)
    commands = tuple(found.commands)
    unknown = found.expands or any(word.unknown for words in commands for word in words)
    certain = found.readable and not unknown
    return ShellLine(
        line, commands, tuple(found.programs), certain, found.readable, _plain(line, script)
    )


def ends_inside_quotes(line: str) -> bool:
    """Return whether an unreadable line only lacks its last quote. It then hides no command."""
    return any(read_line(line + quote).readable for quote in "'\"")


class _Collector:
    """Follows wrappers and nested shells, within bounds on depth and on work."""

    def __init__(self) -> None:
        self.commands: list[Words] = []
        self.programs: list[str] = []
        self.readable = True
        self.expands = False
        self._words = 0
        self._characters = 0

    def add_script(self, script: Script, depth: int) -> None:
        self.readable &= script.readable
        self.expands |= script.expands
        for command in script.commands:
            self._add_command(command, depth)
        if script.joins_lines:
            self._add_command(Command([ANYTHING]), depth)

    def _add_command(self, command: Command, depth: int) -> None:
        if not command.words:
            return
        self._words += len(command.words)
        if depth > MAX_WRAPPERS or self._words > MAX_WORDS:
            self.readable = False
            return
        program = _program(command.words[0])
        self.commands.append((program, *command.words[1:]))
        self.programs.append(command.words[0].text)
        for inner in inner_commands(program.text, command):
            if isinstance(inner, Command):
                self._add_command(inner, depth + 1)
            else:
                self._add_source(inner, depth + 1)

    def _add_source(self, source: Word, depth: int) -> None:
        self._characters += len(source.text)
        if self._characters > MAX_CHARACTERS:
            self.readable = False
            return
        self.add_script(parse(source.text), depth)
        if source.unknown:  # the value may hold more commands
            self._add_command(Command([ANYTHING]), depth)


def _program(word: Word) -> Word:
    """Drop a program's folder. A name that is a glob is known only at run time."""
    if word.pattern is None:
        return Word(word.text.rpartition("/")[2] or word.text) if "/" in word.text else word
    if name := _FILE_NAME.search(word.text):
        return Word(name[1])
    return word if word.unknown else Word(word.text, word.pattern.rpartition("/")[2], unknown=True)


def _plain(line: str, script: Script) -> tuple[tuple[str, ...], ...] | None:
    if not script.plain or _CONTROL.search(line):
        return None
    if len(line.encode(errors="replace")) > MAX_PLAIN_BYTES:
        return None
    argvs = tuple(tuple(word.text for word in command.words) for command in script.commands)
    for name, *arguments in argvs:
        if "=" in name or (
            name in _NAME_TAKERS and any(map(_MAY_NAME_A_VARIABLE.search, arguments))
        ):
            return None
    return argvs
