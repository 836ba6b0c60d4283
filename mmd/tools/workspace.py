"""A session's files as its user sees them: on disk, or unsaved in an editor."""

import asyncio
import os
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from mmd import images
from mmd.errors import ToolError
from mmd.messages import Image
from mmd.paths import is_within, relative_to
from mmd.policy.call import Call, Reach
from mmd.processes import ProcessEnv
from mmd.sandbox import Location, Sandbox
from mmd.sandbox.bounds import absolute
from mmd.tools import disk
from mmd.tools.base import Editor, require_working_directory
from mmd.tools.project import Project
from mmd.tools.seen import SeenFiles
from mmd.tools.text import Encoding, decode, with_newlines


class Target(Struct, frozen=True):
    """The file that one call names."""

    call: Call
    location: Location
    readable: bool
    """Whether it may be opened before the call is approved."""

    @property
    def path(self) -> str:
        return self.location.path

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
        self, env: ProcessEnv, sandbox: Sandbox, project: Project, editor: Editor | None
    ) -> None:
        self.seen = SeenFiles()
        self._env = env
        self._sandbox = sandbox
        self._project = project
        self._editor = editor

    def locate(self, tool: str, written: str) -> Target:
        """Find where a path that the model wrote leads. Raises `ToolError`."""
        cwd = self._env.cwd
        require_working_directory(cwd)
        location = self._sandbox.locate(written, cwd, change=tool != "read")
        if location.inside or tool == "read":
            readable = self._is_readable(location)
        else:
            for_reading = self._sandbox.locate(written, cwd, change=False)
            # A job may have swapped a link between the two looks.
            readable = for_reading.real == location.real and self._is_readable(for_reading)
        reach: Reach = "inside" if location.inside else "outside"
        call = Call(
            tool=tool,
            subject=relative_to(cwd, location.path) or location.path,
            path=location.path,
            written_path=os.path.normpath(absolute(written, cwd, self._sandbox.bounds.home)),
            harmless=tool == "read" and readable,
            reach=reach if self._sandbox.confined else "unconfined",
            in_project=location.in_project,
            protected=location.protected,
            secret=location.secret,
        )
        return Target(call, location, readable)

    def is_in_a_skill(self, path: str) -> bool:
        return any(relative_to(skill.folder, path) for skill in self._project.skills.values())

    async def load(self, target: Target) -> Version:
        saved = await asyncio.to_thread(lambda: _as_version(disk.load(target.location.real)))
        return await self._with_unsaved_changes(target, saved)

    async def load_text_or_image(self, target: Target) -> Version | Image:
        saved = await asyncio.to_thread(_load_text_or_image, target.location.real)
        if isinstance(saved, Image):
            return saved
        return await self._with_unsaved_changes(target, saved)

    async def save(self, target: Target, base: Version, text: str) -> None:
        """Replace `base` with `text`. Refuse if the file no longer holds `base`."""
        data = base.encoding.encode(text)
        disk.check_size(len(data))
        editor = self._editor_of(target)
        if editor and await self.load(target) != base:
            raise ToolError(disk.CHANGED)
        if editor and editor.can_write and base.in_editor:
            await editor.write(target.path, text)
        else:
            real = target.location.real
            await asyncio.to_thread(disk.replace, real, base.on_disk, data, self._env.umask)
        self._sandbox.note_written(target.location)

    def _is_readable(self, location: Location) -> bool:
        if location.inside or self._sandbox.confined:
            return location.inside
        nearby = is_within(self._env.cwd, location.path) or self.is_in_a_skill(location.path)
        return nearby and not location.secret

    def _editor_of(self, target: Target) -> Editor | None:
        """Return no editor for the private /tmp or home: it would open the real one."""
        return self._editor if target.location.real == target.path else None

    async def _with_unsaved_changes(self, target: Target, saved: Version) -> Version:
        editor = self._editor_of(target)
        if not (editor and editor.can_read):
            return saved
        with suppress(ToolError):  # editors refuse files that are new, or outside their project
            text = await editor.read(target.path)
            if saved.text is None or with_newlines(text) != with_newlines(saved.text):
                return replace(saved, text=text, in_editor=True)
            # An editor may not give back an encoding or line ends that it has converted.
            return replace(saved, in_editor=text == saved.text and saved.encoding == Encoding())
        is_new_here = saved.text is None and is_within(self._env.cwd, target.path)
        return replace(saved, in_editor=is_new_here)


def _load_text_or_image(path: str) -> Version | Image:
    """Read a file by its resolved path. This blocks. Raises `ToolError`."""
    named_as_image = path.lower().endswith(images.SUFFIXES)
    data = disk.load(path, images.MAX_SOURCE_BYTES if named_as_image else disk.MAX_FILE_BYTES)
    if data is not None and (named_as_image or images.looks_like_image(data)):
        return images.load_image(data)
    return _as_version(data)


def _as_version(data: bytes | None) -> Version:
    return Version() if data is None else Version(*decode(data), data)
