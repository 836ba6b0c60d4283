"""A hook's `matcher`: a regular expression that cannot hold the daemon up."""

import math
from functools import cached_property, lru_cache

import regex

from mmd.config.suggest import quoted
from mmd.errors import ConfigError

MAX_LENGTH = 2000
_MAX_UNROLLED_LENGTH = 20_000
_MAX_SECONDS = 0.1
_REMEMBERED_NAMES = 1024
_AWKWARD_NAME = "a" * 63 + "!"
_MAX_ALTERNATIVES = 256
_FLAGS = regex.compile(r"(?:\(\?[a-z]+\))?")
_ATOM = r"\\.|\[\^?\]?(?:\\.|\[:\w+:\]|[^\]\\])*+\]"
_TOKEN = regex.compile(rf"{_ATOM}|(?<group>\((?:{_ATOM}|[^()]|(?&group))*+\))[?*+{{]?|.", regex.S)
_PLAIN_GROUP = regex.compile(r"\((?:\?:|(?!\?))(.*)\)", regex.S)


class Matcher:
    def __init__(self, source: str) -> None:
        self.source = source
        if len(source) > MAX_LENGTH or _unrolled_length(source) > _MAX_UNROLLED_LENGTH:
            raise ConfigError("the matcher is too long, or repeats too much")
        if regex.search(r"\s", source):
            raise ConfigError(f"the matcher {quoted(source)} holds white space, and no name does")
        try:
            self._pattern = regex.compile(source, cache_pattern=False)
        except Exception as error:  # some bad patterns raise built-in types, not regex.error
            raise ConfigError(f"the matcher is not a regular expression: {error}") from error
        self._search(_AWKWARD_NAME)
        self.fits = lru_cache(_REMEMBERED_NAMES)(self._search)

    @cached_property
    def alternatives(self) -> "list[Matcher]":
        """Its branches, each as a matcher: `^(a|b)$` gives `^a$` and `^b$`."""
        flags = _FLAGS.match(self.source)
        assert flags
        try:
            sources = _branches(self.source[flags.end() :])
            return [Matcher(flags[0] + source) for source in sources] if sources[1:] else [self]
        except (ConfigError, RecursionError):  # a branch refers to a group, or there are too many
            return [self]

    def _search(self, name: str) -> bool:
        try:
            return bool(self._pattern.search(name, timeout=_MAX_SECONDS, concurrent=True))
        except (TimeoutError, MemoryError):
            raise ConfigError(f"the matcher {self.source} backtracks without end") from None


def _branches(source: str) -> list[str]:
    """Multiply out `|` and plain groups. A lookaround or a repeated group stays whole."""
    done: list[str] = []
    current = [""]
    for token in _TOKEN.finditer(source):
        if token[0] == "|":
            done += current
            current = [""]
            continue
        group = _PLAIN_GROUP.fullmatch(token[0])
        choices = _branches(group[1]) if group else [token[0]]
        current = [start + choice for start in current for choice in choices]
        if len(done) + len(current) > _MAX_ALTERNATIVES:
            raise ConfigError("the matcher has too many branches")
    return done + current


def _unrolled_length(source: str) -> int:
    """Return an upper bound. The compiler copies what a repeat requires, and has no timeout."""
    counts = math.prod(int(count) + 1 for count in regex.findall(r"\{(\d+)", source))
    return len(source) * counts << source.count(")+")
