"""An ACP prompt as one text and its images, with attached files read, so that hooks see it all."""

import asyncio
import os
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from mmclient.contract import MAX_MESSAGE_BYTES
from mmd.config.rules_in_force import RulesInForce
from mmd.errors import ToolError, UsageError
from mmd.host.jobs import Prompt
from mmd.images import load_image, looks_like_image
from mmd.messages import Image, attachment, join
from mmd.tools import disk
from mmd.tools.base import Editor
from mmd.tools.text import decode


class _Resource(Struct, frozen=True):
    uri: str
    text: str | None = None
    blob: bytes | None = None


class Block(Struct, frozen=True):
    type: str
    text: str = ""
    uri: str | None = None
    data: bytes = b""
    resource: _Resource | None = None


async def read_prompt(
    blocks: list[Block], editor: Editor, rules: RulesInForce, *, literal: bool
) -> Prompt:
    words: list[str] = []
    attachments: list[str] = []
    images: list[Image] = []
    size = 0
    for block in blocks:
        if block.type == "text":
            words.append(block.text)
            continue
        uri = block.resource.uri if block.resource else block.uri
        try:
            if (path := _file_path(uri)) and (refusal := rules.refusal_to_read(path)):
                raise ToolError(refusal)
            content = await _content(block, editor)
        except (ToolError, ValueError) as error:
            raise UsageError(f"cannot attach {uri or 'the image'}: {error}") from error
        words += [uri] if uri else []
        if isinstance(content, Image):
            images.append(content)
            size += len(content.data)
        elif content is not None:
            attachments.append(attachment(uri, content))
            size += len(content)
        if size > MAX_MESSAGE_BYTES:
            raise UsageError(f"the attachments are over {MAX_MESSAGE_BYTES >> 20} MiB in all")
    return Prompt(join(" ".join(words), *attachments), tuple(images), literal)


async def _content(block: Block, editor: Editor) -> str | Image | None:
    """Return what a block holds or links to, or None for a link that stays a link."""
    if block.type == "image":
        return await asyncio.to_thread(load_image, block.data)
    if block.type == "resource" and (resource := block.resource):
        if resource.text is not None:
            return resource.text
        if not looks_like_image(resource.blob or b""):
            raise ToolError("it is binary, and mm takes only text and images")
        return await asyncio.to_thread(load_image, resource.blob or b"")
    if block.type != "resource_link":
        raise UsageError(f"mm takes text, text files and images, and no {block.type} content")
    path = _file_path(block.uri)
    return None if path is None else await _linked_file(path, editor)


def _file_path(uri: str | None) -> str | None:
    return unquote(urlsplit(uri).path) if uri and uri.startswith("file://") else None


async def _linked_file(path: str, editor: Editor) -> str | Image | None:
    if os.path.isdir(path):
        return None
    data = await asyncio.to_thread(disk.load, os.path.realpath(path))
    if data and looks_like_image(data):
        return await asyncio.to_thread(load_image, data)
    if editor.can_read:
        with suppress(ToolError):  # an editor may serve only the files of its project
            return await editor.read(path)
    if data is None:
        raise ToolError("there is no such file")
    return (await asyncio.to_thread(decode, data))[0]
