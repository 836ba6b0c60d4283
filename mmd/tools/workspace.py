"""A session's files as its user sees them: on disk, or unsaved in an editor."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from mmd.errors import ToolError
from mmd.paths import relative_to
from mmd.processes import ProcessEnv
from mmd.tools import disk
from mmd.tools.base import Editor
from mmd.tools.text import Encoding, decode, with_newlines


class Version(Struct, frozen=True):
    """What a file held at one moment."""

    text: str | None = None
    """None if there was no such file."""
    encoding: Encoding = Encoding()
    on_disk: bytes | None = None
    in_editor: bool = False


def _load(path: str) -> Version:
    data = disk.load(path)
    return Version() if data is None else Version(*decode(data), data)


class Workspace:
    def __init__(
        self, place: ProcessEnv, editor: Editor | None, skill_folders: Sequence[str]
    ) -> None:
        self.place, self._editor, self._skill_folders = place, editor, skill_folders
        self._lines_seen: dict[str, tuple[int, float]] = {}

    @cached_property
    def _root(self) -> str:
        return os.path.realpath(self.place.cwd)

    def show(self, path: str) -> str:
        """Relative inside the working directory, and absolute outside it."""
        return relative_to(self._root, path) or path

    def holds(self, path: str) -> bool:
        return path == self._root or bool(relative_to(self._root, path))

    def in_a_skill(self, path: str) -> bool:
        return any(relative_to(folder, path) for folder in self._skill_folders)

    def lines_seen(self, path: str, text: str) -> float | None:
        """How many lines of this very text the model knows, from the first on."""
        digest, lines = self._lines_seen.get(path, (hash(text), 0))
        return lines if digest == hash(text) else None

    def note_seen(self, path: str, text: str, lines: float) -> None:
        self._lines_seen[path] = hash(text), lines

    def forget(self, path: str) -> None:
        self._lines_seen.pop(path, None)

    async def load(self, path: str) -> Version:
        saved = await asyncio.to_thread(_load, path)
        if not (self._editor and self._editor.can_read):
            return saved
        with suppress(ToolError):  # editors refuse files that are new, or outside their project
            text = await self._editor.read(path)
            if saved.text is None or with_newlines(text) != with_newlines(saved.text):
                return replace(saved, text=text, in_editor=True)
            # An editor may not give back an encoding or line ends that it has converted.
            return replace(saved, in_editor=text == saved.text and saved.encoding == Encoding())
        return replace(saved, in_editor=saved.text is None and self.holds(path))

    async def save(self, path: str, base: Version, text: str) -> None:
        """Replace `base` with `text`. Refuses if the file has moved on from `base`."""
        data = base.encoding.encode(text)
        if len(data) > disk.MAX_FILE_BYTES:
            raise ToolError(f"it would be over the limit of {disk.MAX_FILE_BYTES >> 20} MiB")
        if self._editor and await self.load(path) != base:
            raise ToolError(disk.CHANGED)
        if self._editor and self._editor.can_write and base.in_editor:
            await self._editor.write(path, text)
        else:
            await asyncio.to_thread(disk.replace, path, base.on_disk, data, self.place.umask)
