"""Turns the result of an MCP call into text and images for a model."""

import base64
from contextlib import suppress

import msgspec
from mcp import types

from mmd.errors import ToolError
from mmd.images import load_image
from mmd.messages import Image

MAX_IMAGES = 8


def read_result(result: types.CallToolResult) -> tuple[str, tuple[Image, ...]]:
    """Return a result's text and images. Decoding an image blocks, so call this in a thread."""
    texts: list[str] = []
    images: list[Image] = []
    for block in result.content:
        if (encoded := _image_in(block)) is None:
            texts.append(_text_of(block))
        elif len(images) == MAX_IMAGES:
            texts.append(f"[image content left out: a result can have {MAX_IMAGES} images]")
        else:
            try:
                images.append(load_image(base64.b64decode(encoded)))
                texts.append(f"[image {len(images)}]")
            except (ToolError, ValueError) as error:
                texts.append(f"[image content left out: {error}]")
    structured = result.structured_content
    if structured is not None and not _is_repeated_in(texts, structured):
        texts.append(msgspec.json.encode(structured).decode())
    return "\n".join(texts), tuple(images)


def _image_in(block: types.ContentBlock) -> str | None:
    """Return a block's image in base64, if it has one."""
    match block:
        case types.ImageContent(data=data):
            return data
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
            return resource.blob if (resource.mime_type or "").startswith("image/") else None
    return None


def _text_of(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case types.ResourceLink(uri=uri):
            return f"[resource: {uri}]"
    return f"[{block.type} content, which mm cannot show]"


def _is_repeated_in(texts: list[str], structured: object) -> bool:
    """Return whether the text says it all, as it does if the server serves older clients too."""
    values: list[object] = []
    for text in texts:
        with suppress(msgspec.DecodeError, RecursionError):
            values.append(msgspec.json.decode(text))
    # Python's SDK wraps a plain value in `result`, and gives each item of a list its own block.
    forms = [*values, *({"result": value} for value in [*texts, *values, texts, values])]
    return structured in forms
