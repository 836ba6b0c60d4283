"""Matches the pattern of a `bash(…)` rule against a command."""

import fnmatch
import os
import re
import shlex
from collections.abc import Sequence
from functools import cached_property

from mmd.policy.shell import ShellLine, Words
from mmd.policy.words import Word

_WILDCARD = re.compile(r"[*?\[]")
_SHORT_FLAGS = re.compile(r"-([A-Za-z0-9]+)")
_SUBCOMMAND = re.compile(r"[A-Za-z][\w:-]*")
_NAME = re.compile(r"\w+")
_QUOTING = re.compile(r"""\\\n|['"\\]""")
_LOOKS_LIKE_A_PATH = re.compile(r"[/.~]|^\*")
_MAY_BE_PARENT = re.compile(r"(?:^|/)\.(?:\.|[^/]*[*?\[][^/]*)(?=/|$)")
_TAKE_ONLY_PATHS = {"rm", "rmdir", "mv", "cp", "ln", "touch", "mkdir", "chmod", "chown", "cat"}
# Their long options start with one dash, so `-delete` is no bundle of six flags.
_NEVER_BUNDLE = {"find", "go", "java", "terraform", "tofu", "openssl", "ffmpeg", "gcc", "clang"}


def split_pattern(pattern: str) -> list[str]:
    """Return a pattern's words. Claude Code's `git push:*` means `git push *`."""
    return shlex.split(re.sub(r"(?<!\\):\*$", " *", pattern))


class StrictPattern:
    """For `allow`: the command's words, as written, must be the pattern's words in order."""

    def __init__(self, pattern: str) -> None:
        self._globs = _separate_final_star(split_pattern(pattern))
        first = self._globs[0]
        self.program = None if _WILDCARD.search(first) else first
        # `npm run test:*` may also mean the scripts whose names start with `test:`.
        self._sibling = StrictPattern(f"{pattern} *") if pattern.endswith(":*") else None

    def covers(self, argv: Sequence[str]) -> bool:
        reached = {0}
        for index, glob in enumerate(self._globs):
            reached = self._advance(index, glob, argv, reached)
        return len(argv) in reached or bool(self._sibling and self._sibling.covers(argv))

    def _advance(self, index: int, glob: str, argv: Sequence[str], reached: set[int]) -> set[int]:
        """Return how many words may have been used once `glob` has matched too."""
        if not reached:
            return reached
        if glob == "*":
            is_last = index == len(self._globs) - 1
            return set(range(min(reached) + (not is_last), len(argv) + 1))
        repeats = index > 0 and "*" in glob  # as a file glob does
        after: set[int] = set()
        for position in range(min(reached), len(argv) if repeats else max(reached) + 1):
            may_start = position in reached or (repeats and position in after)
            if may_start and position < len(argv) and _covers_word(glob, argv[position]):
                after.add(position + 1)
        return after


def _separate_final_star(globs: list[str]) -> list[str]:
    """Let the `*` of `git diff*` span more words. A path's `*` stays within its argument."""
    last = globs[-1]
    is_path = _LOOKS_LIKE_A_PATH.search(last) or (len(globs) > 1 and globs[0] in _TAKE_ONLY_PATHS)
    return [*globs, "*"] if last.endswith("*") and not is_path else globs


def _covers_word(glob: str, word: str) -> bool:
    if glob == word:
        return True
    climbs = len(_MAY_BE_PARENT.findall(word)) > glob.split("/").count("..")
    return fnmatch.fnmatchcase(word, glob) and not climbs


class Arguments:
    """One command's arguments, prepared once for all the patterns that name its program."""

    def __init__(self, words: Words) -> None:
        self.words = words[1:]
        self.open = [word for word in self.words if word.pattern is not None]
        self.texts: set[str] = set()
        self.letters: set[str] = set()
        for word in self.words:
            self.texts.update(_spellings(word.text))
            if flags := _SHORT_FLAGS.match(word.text):
                self.letters.update(flags[1])


def _spellings(text: str) -> tuple[str, ...]:
    """Return a word, and `--force` for `--force=yes` or `build` for `./build/`."""
    return text, text.partition("=")[0] if text.startswith("-") else _normalize(text)


def _normalize(text: str) -> str:
    return os.path.normpath(text) if "/" in text and not text.startswith("-") else text


class LoosePattern:
    """For `deny` and `ask`: the program must have the pattern's words among its arguments."""

    def __init__(self, pattern: str) -> None:
        first, *rest = split_pattern(pattern)
        self._program_glob = first.rpartition("/")[2]
        self.program = None if _WILDCARD.search(self._program_glob) else self._program_glob
        wanted = [word for word in rest if word != "*"]
        self._subcommand = wanted[0] if wanted and _SUBCOMMAND.fullmatch(wanted[0]) else None
        bundles = self.program not in _NEVER_BUNDLE
        flags = [word for word in wanted if bundles and _SHORT_FLAGS.fullmatch(word)]
        words = [_normalize(word) for word in wanted if word not in flags]
        self._letters = {letter for word in flags for letter in word[1:]}
        self._literals = {word for word in words if not _WILDCARD.search(word)}
        self._globs = [word for word in words if _WILDCARD.search(word)]
        self._program_names = set(_NAME.findall(self.program or ""))
        self._subcommand_names = set(_NAME.findall(self._subcommand or ""))

    def names_program(self, name: str) -> bool:
        return fnmatch.fnmatchcase(name, self._program_glob)

    def matches(self, arguments: Arguments) -> bool:
        return (
            self._literals <= arguments.texts
            and self._letters <= arguments.letters
            and all(fnmatch.filter(arguments.texts, glob) for glob in self._globs)
        )

    def may_match(self, arguments: Arguments, mentions: "Mentions") -> bool:
        """Return whether values known only at run time could supply the words that are missing."""
        if not self.is_named_in(mentions) or self._has_other_subcommand(arguments, mentions):
            return False
        missing = [*(self._literals - arguments.texts)]
        missing += [glob for glob in self._globs if not fnmatch.filter(arguments.texts, glob)]
        if letters := self._letters - arguments.letters:
            missing.append("-" + "".join(sorted(letters)))
        suppliers = [[word for word in arguments.open if _may_be(word, text)] for text in missing]
        needed = sum(not any(word.splits for word in words) for words in suppliers)
        return all(suppliers) and needed <= len(arguments.open)

    def is_named_in(self, mentions: "Mentions") -> bool:
        """Return whether the line names this pattern's program and its subcommand."""
        if mentions.in_doubt:
            return True
        program_is_named = self._program_names <= mentions.names or any(
            fnmatch.fnmatchcase(self._program_glob, glob) for glob in mentions.program_globs
        )
        return program_is_named and self._subcommand_names <= mentions.names

    def _has_other_subcommand(self, arguments: Arguments, mentions: "Mentions") -> bool:
        """Tell `git add $FILE; git push`, where `push` is taken, from `S=push; git $S`."""
        wanted = self._subcommand
        if wanted is None or wanted in arguments.texts:
            return False
        first = arguments.words[0]
        if first.pattern is not None or first.text.startswith("-"):
            return False
        same_program = (words for words in mentions.line.commands if words[0].text == self.program)
        return mentions.in_doubt or any(Word(wanted) in words for words in same_program)


def _may_be(word: Word, wanted: str) -> bool:
    """Return whether a word could become `wanted`. A file glob is assumed to give no option."""
    if not word.unknown and wanted.startswith("-") and not word.text.startswith("-"):
        return False
    pattern = word.pattern or ""
    if word.unknown and _WILDCARD.search(wanted):
        start, wanted_start = (_WILDCARD.split(text)[0] for text in (pattern, wanted))
        return start.startswith(wanted_start) or wanted_start.startswith(start)
    if word.unknown and _SHORT_FLAGS.fullmatch(wanted) and re.fullmatch(r"-\w*\*", pattern):
        return True
    return any(fnmatch.fnmatchcase(wanted, spelling) for spelling in _spellings(pattern))


class Mentions:
    """The names that occur anywhere in a line, in quotes and assignments too."""

    def __init__(self, line: ShellLine, in_doubt: bool) -> None:
        self.line = line
        self.in_doubt = in_doubt
        """Whether every name counts as mentioned."""

    @cached_property
    def program_globs(self) -> list[str]:
        """The programs that the line names in part, as `gi?` does."""
        patterns = (words[0].pattern or "" for words in self.line.commands)
        return [pattern for pattern in patterns if pattern.strip("*")]

    @cached_property
    def names(self) -> set[str]:
        words = (word.text for words in self.line.commands for word in words)
        text = self.line.text
        return set(_NAME.findall(" ".join((text, _QUOTING.sub("", text), *words))))
