"""An ACP prompt as one text, attached files included, so that hooks see all of it."""

import asyncio
import os
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from mmclient.contract import MAX_MESSAGE_BYTES
from mmd.errors import ToolError, UsageError
from mmd.messages import join
from mmd.tools import disk
from mmd.tools.base import Editor
from mmd.tools.text import decode


class _Resource(Struct, frozen=True):
    uri: str
    text: str | None = None


class Block(Struct, frozen=True):
    type: str
    text: str = ""
    uri: str = ""
    resource: _Resource | None = None


async def prompt_text(blocks: list[Block], editor: Editor) -> str:
    words, attachments, size = [], [], 0
    for block in blocks:
        if block.type == "text":
            words.append(block.text)
            continue
        uri, text = await _attachment(block, editor)
        words.append(uri)
        if text is not None:
            attachments.append(f'<attachment uri="{uri}">\n{text}\n</attachment>')
            size += len(text)
        if size > MAX_MESSAGE_BYTES:
            raise UsageError(f"the attachments are over {MAX_MESSAGE_BYTES >> 20} MiB in all")
    return join(" ".join(words), *attachments)


async def _attachment(block: Block, editor: Editor) -> tuple[str, str | None]:
    if block.type == "resource" and block.resource:
        if block.resource.text is None:
            raise UsageError(f"mm takes text only, and {block.resource.uri} is binary")
        return block.resource.uri, block.resource.text
    if block.type != "resource_link":
        raise UsageError(f"mm takes text and text files, and no {block.type} content")
    if not block.uri.startswith("file://"):
        return block.uri, None
    try:
        path = unquote(urlsplit(block.uri).path)
        if os.path.isdir(path):
            return block.uri, None
        if editor.can_read:
            with suppress(ToolError):  # an editor may serve only the files of its project
                return block.uri, await editor.read(path)
        return block.uri, await asyncio.to_thread(_read, path)
    except (ToolError, ValueError) as error:
        raise UsageError(f"cannot attach {block.uri}: {error}") from error


def _read(path: str) -> str:
    if (data := disk.load(os.path.realpath(path))) is None:
        raise ToolError("there is no such file")
    return decode(data)[0]
