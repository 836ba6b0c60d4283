"""The one rule matcher: strict for `allow`, and wide for `deny` and `ask`."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Generic, TypeVar

from msgspec import Struct

from mmd.policy.call import Call
from mmd.policy.command_patterns import Arguments, LoosePattern, Mentions, StrictPattern
from mmd.policy.path_patterns import Folders as Folders
from mmd.policy.path_patterns import PathPattern, has_wildcard
from mmd.policy.rule import Rule
from mmd.policy.shell import ShellLine, ends_inside_quotes, read_line

_CHANGING_TOOLS = ("edit", "write")
_OPEN_START = re.compile(r"\*\S")
"""A pattern such as `*--force*` is also matched against a command's whole text."""

P = TypeVar("P", StrictPattern, LoosePattern)


class Match(Struct, frozen=True):
    rule: Rule
    certain: bool = True
    """False if it depends on a value known only at run time, or on a line that cannot be read."""


class RuleSet:
    """Rules bound to a working directory. Each is compiled when a call first needs it."""

    def __init__(self, rules: Iterable[Rule], folders: Folders) -> None:
        self.rules = tuple(rules)
        self.folders = folders
        self._by_tools: dict[tuple[str, ...], _ToolRules] = {}
        self._paths: dict[tuple[_ToolRules, bool], list[tuple[Rule, PathPattern]]] = {}

    def covers(self, call: Call, *, patterned: bool = False, exact: bool = False) -> bool:
        """Return whether an `allow` rule matches the whole call.

        With `patterned`, a bare `edit` does not count. With `exact`, no path with a wildcard does.
        """
        if not self.rules:
            return False
        rules = self._for((call.tool,))
        if rules.bare and not (patterned or exact):
            return True
        if not rules.patterned:
            return False
        if call.tool == "bash":
            return _covers_line(rules.strict_commands, call.subject)
        if call.path:
            return any(
                pattern.matches(call.path) and not (exact and has_wildcard(rule.pattern or ""))
                for rule, pattern in self._path_patterns(rules, strict=True)
            )
        return any(fnmatchcase(call.subject, rule.pattern or "") for rule in rules.patterned)

    def catches(self, call: Call, *, denies: bool = True, in_doubt: bool = False) -> Match | None:
        """Return the `deny` or `ask` rule that matches any part of the call, a certain one first.

        With `denies`, a rule on `edit` or `write` binds both tools, and every `bash` rule may match
        a line that lacks its last quote.
        With `in_doubt`, a run-time value may match though the line does not name the rule's words.
        """
        if not self.rules:
            return None
        is_shared = denies and call.tool in _CHANGING_TOOLS
        rules = self._for(_CHANGING_TOOLS if is_shared else (call.tool,))
        if rules.bare:
            return Match(rules.bare[0])
        if not rules.patterned:
            return None
        if call.tool == "bash":
            line = read_line(call.subject)
            hides_commands = not line.readable and (denies or not ends_inside_quotes(line.text))
            mentions = Mentions(line, in_doubt or hides_commands)
            return _catch_text(rules.as_text, line) or _catch_line(rules.loose_commands, mentions)
        if call.path:
            paths = {call.path, call.written_path or call.path}
            patterns = self._path_patterns(rules, strict=False)
            found = (rule for path in paths for rule, pattern in patterns if pattern.matches(path))
        else:
            found = (r for r in rules.patterned if fnmatchcase(call.subject, r.pattern or ""))
        return next(map(Match, found), None)

    def hides(self, path: str) -> Rule | None:
        """Return the `read(…)` rule that matches an absolute path, if these are `deny` rules."""
        patterns = self._path_patterns(self._for(("read",)), strict=False)
        return next((rule for rule, pattern in patterns if pattern.matches(path)), None)

    def _for(self, tools: tuple[str, ...]) -> "_ToolRules":
        if tools not in self._by_tools:
            self._by_tools[tools] = _rules_for(self.rules, tools)
        return self._by_tools[tools]

    def _path_patterns(
        self, rules: "_ToolRules", *, strict: bool
    ) -> list[tuple[Rule, PathPattern]]:
        if (rules, strict) not in self._paths:
            self._paths[rules, strict] = [
                (rule, PathPattern(rule, self.folders, strict=strict)) for rule in rules.patterned
            ]
        return self._paths[rules, strict]


def covers_line(rules: Iterable[Rule], line: str) -> bool:
    """Return whether every command of the line matches one of these `bash(…)` rules."""
    return RuleSet(rules, Folders("/", "/")).covers(Call("bash", line))


class _ByProgram(Generic[P]):
    """Command patterns by their program, so that a call meets only those that can match."""

    def __init__(self, entries: Iterable[tuple[Rule, P]]) -> None:
        self.all: list[tuple[Rule, P]] = list(entries)
        self._named: dict[str | None, list[tuple[Rule, P]]] = defaultdict(list)
        for rule, pattern in self.all:
            self._named[pattern.program].append((rule, pattern))

    def candidates(self, program: str) -> list[tuple[Rule, P]]:
        return self._named.get(program, []) + self._named.get(None, [])


class _ToolRules:
    """The rules that name one tool."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.bare = [rule for rule in rules if rule.pattern is None]
        self.patterned = [rule for rule in rules if rule.pattern is not None]
        self.as_text = [
            r for r in self.patterned if r.as_text or _OPEN_START.match(r.pattern or "")
        ]
        self._by_words = [rule for rule in self.patterned if not rule.as_text]

    @cached_property
    def strict_commands(self) -> _ByProgram[StrictPattern]:
        return _ByProgram((rule, StrictPattern(rule.pattern or "")) for rule in self._by_words)

    @cached_property
    def loose_commands(self) -> _ByProgram[LoosePattern]:
        return _ByProgram((rule, LoosePattern(rule.pattern or "")) for rule in self._by_words)


@lru_cache(maxsize=64)  # the sessions of one agent share its compiled commands
def _rules_for(rules: tuple[Rule, ...], tools: tuple[str, ...]) -> _ToolRules:
    return _ToolRules([rule for rule in rules if any(fnmatchcase(t, rule.tool) for t in tools)])


def _covers_line(patterns: _ByProgram[StrictPattern], line: str) -> bool:
    argvs = read_line(line).plain or ()
    return bool(argvs) and all(
        any(pattern.covers(argv) for _, pattern in patterns.candidates(argv[0])) for argv in argvs
    )


def _catch_text(rules: Sequence[Rule], line: ShellLine) -> Match | None:
    if not rules:
        return None
    texts = [line.text.strip(), *map(" ".join, line.argvs)]
    return next((Match(rule) for rule in rules if fnmatch.filter(texts, rule.pattern or "")), None)


def _catch_line(patterns: _ByProgram[LoosePattern], mentions: Mentions) -> Match | None:
    doubtful = None
    for match in _line_matches(patterns, mentions):
        if match.certain:
            return match
        doubtful = doubtful or match
    return doubtful


def _line_matches(patterns: _ByProgram[LoosePattern], mentions: Mentions) -> Iterator[Match]:
    line = mentions.line
    for words in line.commands:
        program = words[0].text
        candidates = patterns.candidates(program)
        if not candidates:
            continue
        arguments = Arguments(words)
        for rule, pattern in candidates:
            if pattern.program is None and not pattern.names_program(program):
                continue
            if pattern.matches(arguments):
                yield Match(rule)
            elif arguments.open and pattern.may_match(arguments, mentions):
                yield Match(rule, certain=False)
    if not line.readable or any(words[0].unknown for words in line.commands):
        yield from (
            Match(rule, False) for rule, pattern in patterns.all if pattern.is_named_in(mentions)
        )
