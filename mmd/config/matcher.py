"""A hook's `matcher`: a regular expression that cannot hold the daemon up."""

from functools import lru_cache

import regex

from mmd.errors import ConfigError

_MAX_SECONDS = 0.1
_REMEMBERED_NAMES = 1024


class Matcher:
    def __init__(self, source: str) -> None:
        self.source = source
        try:
            self._pattern = regex.compile(source)
        except (regex.error, RecursionError) as error:
            raise ConfigError(f"the matcher is not a regular expression: {error}") from error
        self.fits = lru_cache(_REMEMBERED_NAMES)(self._search)

    def _search(self, name: str) -> bool:
        try:
            return bool(self._pattern.search(name, timeout=_MAX_SECONDS, concurrent=True))
        except TimeoutError:
            raise ConfigError(f"the matcher {self.source} backtracks without end") from None
