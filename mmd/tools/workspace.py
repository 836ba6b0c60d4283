"""A session's files as its user sees them: on disk, or unsaved in an editor."""

import asyncio
import os
from contextlib import suppress
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from mmd import images
from mmd.errors import ToolError
from mmd.events import Emit
from mmd.messages import Image
from mmd.paths import is_within, relative_to
from mmd.policy.call import Call
from mmd.policy.secrets import is_secret_name
from mmd.processes import ProcessEnv
from mmd.tools import disk
from mmd.tools.base import Editor
from mmd.tools.paths import check_working_directory, resolve
from mmd.tools.project import Project, SubfolderGuides
from mmd.tools.seen import SeenFiles
from mmd.tools.text import Encoding, decode, with_newlines


class Target(Struct, frozen=True):
    """The file that one call names."""

    call: Call
    path: str
    readable: bool
    """Whether it may be read before the call is approved."""

    @property
    def title(self) -> str:
        return f"{self.call.tool} {self.call.subject}"


class Version(Struct, frozen=True):
    """What a file held at one moment."""

    text: str | None = None
    """None if there was no such file."""
    encoding: Encoding = Encoding()
    on_disk: bytes | None = None
    in_editor: bool = False


class Workspace:
    def __init__(
        self, env: ProcessEnv, project: Project, editor: Editor | None, emit: Emit
    ) -> None:
        self.seen = SeenFiles()
        self._env = env
        self._project = project
        self._editor = editor
        self._guides = SubfolderGuides(project, emit)

    @cached_property
    def _cwd(self) -> str:
        return os.path.realpath(self._env.cwd)

    def locate(self, tool: str, written: str) -> Target:
        """Find where a path that the model wrote leads. Raises `ToolError`."""
        check_working_directory(self._env)
        path = resolve(written, self._env)
        secret = is_secret_name(path) or is_secret_name(written)
        in_a_skill = any(relative_to(folder, path) for folder in self._project.skill_folders)
        readable = (in_a_skill or is_within(self._cwd, path)) and not secret
        call = Call(
            tool=tool,
            subject=relative_to(self._cwd, path) or path,
            path=path,
            written_path=os.path.normpath(os.path.join(self._cwd, written)),
            harmless=tool == "read" and readable,
            reach="unconfined",
            in_project=is_within(self._cwd, path),
            secret=secret,
        )
        return Target(call, path, readable)

    def is_in_a_skill(self, target: Target) -> bool:
        return any(relative_to(folder, target.path) for folder in self._project.skill_folders)

    async def visit(self, target: Target) -> str:
        """Return the instructions of the file's folders, if a tool goes there the first time."""
        return await self._guides.visit(target.path)

    async def load(self, target: Target) -> Version:
        saved = await asyncio.to_thread(lambda: _as_version(disk.load(target.path)))
        return await self._with_unsaved_changes(target, saved)

    async def load_text_or_image(self, target: Target) -> Version | Image:
        saved = await asyncio.to_thread(load_text_or_image, target.path)
        if isinstance(saved, Image):
            return saved
        return await self._with_unsaved_changes(target, saved)

    async def save(self, target: Target, base: Version, text: str) -> None:
        """Replace `base` with `text`. Refuse if the file no longer holds `base`."""
        data = base.encoding.encode(text)
        disk.check_size(len(data))
        if self._editor and await self.load(target) != base:
            raise ToolError(disk.CHANGED)
        if self._editor and self._editor.can_write and base.in_editor:
            await self._editor.write(target.path, text)
        else:
            await asyncio.to_thread(disk.replace, target.path, base.on_disk, data, self._env.umask)

    async def _with_unsaved_changes(self, target: Target, saved: Version) -> Version:
        if not (self._editor and self._editor.can_read):
            return saved
        with suppress(ToolError):  # editors refuse files that are new, or outside their project
            text = await self._editor.read(target.path)
            if saved.text is None or with_newlines(text) != with_newlines(saved.text):
                return replace(saved, text=text, in_editor=True)
            # An editor may not give back an encoding or line ends that it has converted.
            return replace(saved, in_editor=text == saved.text and saved.encoding == Encoding())
        return replace(saved, in_editor=saved.text is None and is_within(self._cwd, target.path))


def load_text_or_image(path: str) -> Version | Image:
    """Read a file by its resolved path. This blocks. Raises `ToolError`."""
    named_as_image = path.lower().endswith(images.SUFFIXES)
    data = disk.load(path, images.MAX_SOURCE_BYTES if named_as_image else disk.MAX_FILE_BYTES)
    if data is not None and (named_as_image or images.looks_like_image(data)):
        return images.load_image(data)
    return _as_version(data)


def _as_version(data: bytes | None) -> Version:
    return Version() if data is None else Version(*decode(data), data)
