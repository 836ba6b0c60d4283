"""A hook's `matcher`: a regular expression that cannot hold the daemon up."""

import math
from functools import lru_cache

import regex

from mmd.config.suggest import quoted
from mmd.errors import ConfigError

MAX_LENGTH = 2000
_MAX_UNROLLED_LENGTH = 20_000
_MAX_SECONDS = 0.1
_REMEMBERED_NAMES = 1024
_AWKWARD_NAME = "a" * 63 + "!"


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

    def _search(self, name: str) -> bool:
        try:
            return bool(self._pattern.search(name, timeout=_MAX_SECONDS, concurrent=True))
        except (TimeoutError, MemoryError):
            raise ConfigError(f"the matcher {self.source} backtracks without end") from None


def _unrolled_length(source: str) -> int:
    """An upper bound: the compiler copies what a repeat requires, and takes no time-out."""
    counts = math.prod(int(count) + 1 for count in regex.findall(r"\{(\d+)", source))
    return len(source) * counts << source.count(")+")
