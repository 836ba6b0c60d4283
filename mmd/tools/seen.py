"""Tracks how much of each file the model has seen, so that `write` replaces nothing unseen."""

from collections.abc import Callable

from msgspec import Struct

from mmd.tools.text import with_newlines


class _Record(Struct, frozen=True):
    digest: int
    characters: int
    """How many the model has seen, from the first on, with every line end as LF."""


class SeenFiles:
    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}

    def recorder(self, path: str, text: str, start: int, end: int) -> Callable[[], None]:
        """Return a function to call once the model has received this part of an LF text."""
        digest = hash(text)  # the function may wait for long, so it does not hold the text

        def record() -> None:
            known = self._records.get(path)
            seen = known.characters if known and known.digest == digest else 0
            if start <= seen:
                self._records[path] = _Record(digest, max(seen, end))

        return record

    def note_change(self, path: str, old: str | None, new: str) -> None:
        """Count the model's own change as seen, if it had seen all that was there before."""
        if not old or self.has_all(path, old):
            self._records[path] = _whole(new)

    def has_all(self, path: str, text: str) -> bool:
        return self._records.get(path) == _whole(text)

    def is_outdated(self, path: str, text: str) -> bool:
        """Return whether the model saw this file with another text."""
        return path in self._records and self._records[path].digest != _whole(text).digest


def _whole(text: str) -> _Record:
    plain = with_newlines(text)
    return _Record(hash(plain), len(plain))
