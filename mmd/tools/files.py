"""The `read`, `write` and `edit` tools."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from mmd.errors import ToolError
from mmd.events import Diff
from mmd.messages import Image, Json
from mmd.sandbox.files import MAX_PATH_CHARACTERS
from mmd.tools import disk
from mmd.tools.arguments import describe, parse
from mmd.tools.base import Action, Invocation, Output
from mmd.tools.pages import cut_page
from mmd.tools.project import SubfolderGuides
from mmd.tools.text import (
    LEGACY_ENCODING,
    find_matches,
    name_line_ends,
    replace_matches,
    replace_whole,
    with_newlines,
)
from mmd.tools.workspace import Target, Version, Workspace

_MISSING = "there is no such file"

_Count = Annotated[int, Meta(ge=0)]


class _FileArguments(Struct):
    path: str

    def __post_init__(self) -> None:
        if not self.path or "\0" in self.path or len(self.path) > MAX_PATH_CHARACTERS:
            raise ToolError("`path` is not the name of a file")


class ReadArguments(_FileArguments):
    offset: _Count = 0
    limit: _Count = 0
    column: _Count = 0


class WriteArguments(_FileArguments):
    content: str


class EditArguments(_FileArguments):
    old: str
    new: str
    all: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.old:
            raise ToolError("`old` is empty. To create a file, use write")


@contextmanager
def _naming(target: Target) -> Iterator[None]:
    """Put the tool and the file in front of an error's message."""
    try:
        yield
    except ToolError as error:
        raise ToolError(f"cannot {target.title}: {error}") from error


class Read:
    spec = describe(
        "read", "Read a text file or an image. offset and limit count lines.", ReadArguments
    )

    def __init__(
        self, workspace: Workspace, guides: SubfolderGuides, *, skills_only: bool = False
    ) -> None:
        self._workspace = workspace
        self._guides = guides
        self._skills_only = skills_only

    def plan(self, arguments: Json) -> Action:
        given = parse(arguments, ReadArguments)
        target = self._workspace.locate("read", given.path)
        if self._skills_only and not self._workspace.is_in_a_skill(target.path):
            raise ToolError("this agent can read only the files of its skills")
        return Action(
            title=target.title,
            kind="read",
            run=partial(self._run, target, given),
            call=target.call,
        )

    async def _run(self, target: Target, given: ReadArguments, invocation: Invocation) -> Output:
        guides = await self._guides.visit(target.location.real, invocation.was_told)
        with _naming(target):
            content = await self._workspace.load_text_or_image(target)
            if isinstance(content, Image):
                note = f"[the image {target.call.subject}]"
                return Output(note, images=(content,), context=guides)
            if content.text is None:
                raise ToolError(_MISSING)
            text = with_newlines(content.text)
            page = await asyncio.to_thread(cut_page, text, given.offset, given.limit, given.column)
        is_legacy = content.encoding.name == LEGACY_ENCODING
        note = "\n[the file is not UTF-8, and is shown as Latin-1]" if is_legacy else ""
        return Output(
            page.text + note,
            context=guides,
            on_delivered=self._workspace.seen.recorder(target.path, text, page.start, page.end),
        )


class _Rewrite(Struct, frozen=True):
    text: str
    detail: str = ""
    """What the result says beside the file's name."""


class _Change:
    """One change to one file, worked out once so that what was shown is what is written."""

    def __init__(
        self,
        workspace: Workspace,
        guides: SubfolderGuides,
        target: Target,
        rewrite: Callable[[str | None], _Rewrite],
        as_requested: Diff,
    ) -> None:
        self._workspace = workspace
        self._guides = guides
        self._target = target
        self._rewrite = rewrite
        self._as_requested = as_requested
        self._prepared: tuple[Version, _Rewrite] | None = None

    def action(self) -> Action:
        return Action(
            title=self._target.title,
            kind="edit",
            run=self._run,
            call=self._target.call,
            preview=self._preview,
            changes_files=True,
        )

    async def _preview(self) -> Diff:
        if not self._target.readable:  # even an error would tell something of what it holds
            return self._as_requested
        base, rewrite = await self._prepare()
        return Diff(self._target.path, base.text, rewrite.text)

    async def _prepare(self) -> tuple[Version, _Rewrite]:
        if not self._prepared:
            with _naming(self._target):
                base = await self._workspace.load(self._target)
                self._prepared = base, await asyncio.to_thread(self._apply_to, base)
        return self._prepared

    def _apply_to(self, base: Version) -> _Rewrite:
        rewrite = self._rewrite(base.text)
        base.encoding.check_change(base.text or "", rewrite.text)
        return rewrite

    async def _run(self, invocation: Invocation) -> Output:
        base, rewrite = await self._prepare()
        context = ""
        if rewrite.text != base.text:
            with _naming(self._target):
                await self._workspace.save(self._target, base, rewrite.text)
            self._workspace.seen.note_change(self._target.path, base.text, rewrite.text)
            context = await self._guides.visit(self._target.location.real, invocation.was_told)
        return Output(_summarise(self._target.call.subject, base.text, rewrite), context=context)


def _summarise(name: str, old: str | None, rewrite: _Rewrite) -> str:
    if old is None:
        return f"Created {name}."
    if old == rewrite.text:
        return f"Nothing to do: {name} already holds this text."
    if with_newlines(old) == with_newlines(rewrite.text):
        ends = f"from {name_line_ends(old)} to {name_line_ends(rewrite.text)}"
        return f"Changed the line ends of {name} {ends}."
    return f"Changed {name}{rewrite.detail}."


class Write:
    spec = describe("write", "Create a file, or replace one that you have read.", WriteArguments)

    def __init__(self, workspace: Workspace, guides: SubfolderGuides) -> None:
        self._workspace = workspace
        self._guides = guides

    def plan(self, arguments: Json) -> Action:
        given = parse(arguments, WriteArguments)
        target = self._workspace.locate("write", given.path)

        def rewrite(text: str | None) -> _Rewrite:
            if not text:
                return _Rewrite(given.content)
            if self._workspace.seen.is_outdated(target.path, text):
                raise ToolError(disk.CHANGED)
            if not self._workspace.seen.has_all(target.path, text):
                raise ToolError("you have not seen all of it. Use edit, or read it first")
            new = replace_whole(text, given.content)
            kept = "" if new == given.content else f", and kept its {name_line_ends(new)} line ends"
            return _Rewrite(new, kept)

        as_requested = Diff(target.path, None, given.content)
        return _Change(self._workspace, self._guides, target, rewrite, as_requested).action()


class Edit:
    spec = describe(
        "edit",
        "In a file, replace the text old, found once, by new. all replaces every match.",
        EditArguments,
    )

    def __init__(self, workspace: Workspace, guides: SubfolderGuides) -> None:
        self._workspace = workspace
        self._guides = guides

    def plan(self, arguments: Json) -> Action:
        given = parse(arguments, EditArguments)
        target = self._workspace.locate("edit", given.path)

        def rewrite(text: str | None) -> _Rewrite:
            if text is None:
                raise ToolError(_MISSING)
            matches = find_matches(text, given.old, every=given.all)
            disk.check_size(len(text) + len(matches) * (len(given.new) - len(given.old)))
            places = f" in {len(matches):,} places" if len(matches) > 1 else ""
            return _Rewrite(replace_matches(text, matches, given.old, given.new), places)

        as_requested = Diff(target.path, given.old, given.new)
        return _Change(self._workspace, self._guides, target, rewrite, as_requested).action()
