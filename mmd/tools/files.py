"""The `read`, `write` and `edit` tools."""

import asyncio
import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from mmd.errors import ToolError
from mmd.events import Diff
from mmd.messages import Json
from mmd.tools import disk
from mmd.tools.arguments import describe, parse
from mmd.tools.base import Action, Invocation, Output
from mmd.tools.excerpt import MAX_OUTPUT_CHARACTERS, start_of
from mmd.tools.paths import is_named_like_a_secret, resolve
from mmd.tools.text import LEGACY_ENCODING, replace_once, with_line_ends_of, with_newlines
from mmd.tools.workspace import Version, Workspace

_ALL_LINES = math.inf
_MISSING = "there is no such file"


class _ReadArguments(Struct):
    path: str
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=0)] = 0


class _WriteArguments(Struct):
    path: str
    content: str


class _EditArguments(Struct):
    path: str
    old: str
    new: str


@contextmanager
def _attempt(title: str) -> Iterator[None]:
    try:
        yield
    except ToolError as error:
        raise ToolError(f"cannot {title}: {error}") from error


class Read:
    spec = describe("read", "Read a text file. offset and limit count lines.", _ReadArguments)

    def __init__(self, files: Workspace, *, skills_only: bool = False) -> None:
        self._files, self._skills_only = files, skills_only

    def plan(self, arguments: Json) -> Action:
        call = parse(arguments, _ReadArguments)
        path = resolve(call.path, self._files.place)
        in_a_skill, shown = self._files.in_a_skill(path), self._files.show(path)
        if self._skills_only and not in_a_skill:
            raise ToolError("this agent can read only the files of its skills")
        secret = is_named_like_a_secret(path) or is_named_like_a_secret(call.path)
        harmless = (in_a_skill or self._files.holds(path)) and not secret
        run = partial(self._run, path, call)
        # Or a `write` would put a filter's masks in place of the secrets that they hide.
        forget = partial(self._files.forget, path)
        return Action(f"read {shown}", "read", run, shown, path, harmless, on_filtered=forget)

    async def _run(self, path: str, call: _ReadArguments, _: Invocation) -> Output:
        with _attempt(f"read {self._files.show(path)}"):
            version = await self._files.load(path)
            if version.text is None:
                raise ToolError(_MISSING)
            page = await asyncio.to_thread(self._page, path, version.text, call)
        if version.encoding.name == LEGACY_ENCODING:
            page += "\n[the file is not UTF-8, and is shown as Latin-1]"
        return Output(page)

    def _page(self, path: str, text: str, call: _ReadArguments) -> str:
        plain = with_newlines(text)
        total = plain.count("\n") + (not plain.endswith("\n"))
        first = max(call.offset, 1)
        if first > total:
            raise ToolError(f"`offset` is past its last line, {total}")
        page, last, end = "", first - 1, first + (call.limit or total)
        for number, line in enumerate(io.StringIO(plain or "[the file is empty]"), 1):
            if number < first:
                continue
            if number >= end or len(page) + len(line) > MAX_OUTPUT_CHARACTERS:
                break
            page, last = page + line, number
        if not page:
            start = start_of(line, MAX_OUTPUT_CHARACTERS)
            return f"{start}\n[line {first} of {total} is too long, and its end is left out]"
        seen = self._files.lines_seen(path, text) or 0
        if first <= seen + 1:
            self._files.note_seen(path, text, _ALL_LINES if last == total else max(seen, last))
        if last < total:
            page += f"[lines {first}-{last} of {total}; go on with offset {last + 1}]"
        return page


class _Change:
    """One change to one file, worked out once so that what was shown is what is written."""

    def __init__(
        self, files: Workspace, verb: str, path: str, rewrite: Callable[[str | None], str]
    ) -> None:
        self._files, self._path, self._rewrite = files, path, rewrite
        self._shown = files.show(path)
        self._title = f"{verb} {self._shown}"
        self._prepared: tuple[Version, str] | None = None

    def action(self) -> Action:
        return Action(
            self._title,
            "edit",
            self._run,
            self._shown,
            self._path,
            preview=self._diff,
            changes_files=True,
        )

    async def _prepare(self) -> tuple[Version, str]:
        if not self._prepared:
            with _attempt(self._title):
                base = await self._files.load(self._path)
                self._prepared = base, await asyncio.to_thread(self._rewrite, base.text)
        return self._prepared

    async def _diff(self) -> Diff:
        base, text = await self._prepare()
        return Diff(self._path, base.text, text)

    async def _run(self, _: Invocation) -> Output:
        base, text = await self._prepare()
        with _attempt(self._title):
            await self._files.save(self._path, base, text)
        if base.text is None or self._files.lines_seen(self._path, base.text) == _ALL_LINES:
            self._files.note_seen(self._path, text, _ALL_LINES)
        return Output(f"{'Created' if base.text is None else 'Changed'} {self._shown}.")


class Write:
    spec = describe("write", "Create a file, or replace one that you have read.", _WriteArguments)

    def __init__(self, files: Workspace) -> None:
        self._files = files

    def plan(self, arguments: Json) -> Action:
        call = parse(arguments, _WriteArguments)
        path = resolve(call.path, self._files.place)

        def rewrite(text: str | None) -> str:
            if not text:
                return call.content
            seen = self._files.lines_seen(path, text)
            if seen is None:
                raise ToolError(disk.CHANGED)
            if seen != _ALL_LINES:
                raise ToolError("you have not seen all of it. Use edit, or read it first")
            return with_line_ends_of(text, call.content)

        return _Change(self._files, "write", path, rewrite).action()


class Edit:
    spec = describe("edit", "In a file, replace the text old, found once, by new.", _EditArguments)

    def __init__(self, files: Workspace) -> None:
        self._files = files

    def plan(self, arguments: Json) -> Action:
        call = parse(arguments, _EditArguments)
        if not call.old:
            raise ToolError("`old` is empty. To create a file, use write")

        def rewrite(text: str | None) -> str:
            if text is None:
                raise ToolError(_MISSING)
            return replace_once(text, call.old, call.new)

        return _Change(self._files, "edit", resolve(call.path, self._files.place), rewrite).action()
