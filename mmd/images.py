"""Turns the bytes of a picture into one that every model API takes."""

import io
import re
import zlib
from typing import TYPE_CHECKING

from mmd.errors import ToolError
from mmd.messages import Image

if TYPE_CHECKING:
    import PIL.Image

MAX_SOURCE_BYTES = 20 << 20
MAX_SOURCE_PIXELS = 50_000_000
MAX_SIDE = 1568
"""In pixels. Providers scale a larger picture down, or refuse it in a request with many."""
MAX_BYTES = 1 << 20
"""Every later request carries the picture again, and requests have a size limit."""
SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_SIGNATURE = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_MAX_PNG_CHUNKS = 10_000
_ORIENTATION_TAG = 0x0112
_JPEG_QUALITIES = (85, 60, 30, 10)


def looks_like_image(data: bytes) -> bool:
    """Return whether `data` starts as a PNG, JPEG, GIF or WebP file does. 12 bytes are enough."""
    return bool(_SIGNATURE.match(data))


def load_image(data: bytes) -> Image:
    """Check a picture, and return it as a PNG or JPEG within `MAX_SIDE` and `MAX_BYTES`.

    This blocks, so call it in a thread. It raises `ToolError` with a message that names no file.
    """
    import PIL.Image  # slow to import, and most sessions see no picture

    if len(data) > MAX_SOURCE_BYTES:
        raise ToolError(f"the image is larger than {MAX_SOURCE_BYTES >> 20} MiB")
    data = _without_damaged_metadata(data)
    too_large = ToolError(f"the image has more than {MAX_SOURCE_PIXELS:,} pixels")
    try:
        with PIL.Image.open(io.BytesIO(data), formats=_FORMATS) as picture:
            if picture.width * picture.height > MAX_SOURCE_PIXELS:
                raise too_large
            if len(data) <= MAX_BYTES and _is_usable(picture):
                picture.load()  # a damaged file would fail every later request
                return Image(str(picture.get_format_mimetype()), data)
            return _encode(_scale(picture), lossless=picture.format != "JPEG")
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except PIL.UnidentifiedImageError:
        raise ToolError("this is not a PNG, JPEG, GIF or WebP image") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise ToolError(f"the image is damaged: {error}") from None


def _without_damaged_metadata(data: bytes) -> bytes:
    """Drop a PNG's optional chunks whose checksum is wrong. Viewers do, and Pillow does not."""
    if not data.startswith(_PNG_SIGNATURE):
        return data
    start = len(_PNG_SIGNATURE)
    kept = [data[:start]]
    while start < len(data) and len(kept) < _MAX_PNG_CHUNKS:
        end = start + 12 + int.from_bytes(data[start : start + 4])
        chunk = data[start:end]  # its length, type, content and checksum
        is_optional = chunk[4:5].islower()
        if not is_optional or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        start = end
    return b"".join(kept) + data[start:]


def _is_usable(picture: "PIL.Image.Image") -> bool:
    """Return whether a model would see the picture, unchanged, as its owner does."""
    return (
        picture.format in ("PNG", "JPEG")
        and picture.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
        and max(picture.size) <= MAX_SIDE
        and not getattr(picture, "is_animated", False)
        and picture.getexif().get(_ORIENTATION_TAG, 1) == 1
    )


def _scale(picture: "PIL.Image.Image") -> "PIL.Image.Image":
    """Return the first frame, upright, in 8-bit colour and within `MAX_SIDE`."""
    import PIL.ImageOps

    picture.draft("RGB", (MAX_SIDE, MAX_SIDE))  # lets a large JPEG be decoded at a fraction
    if picture.mode == "I;16":  # a plain conversion would clip it to white
        picture = picture.point(lambda level: level / 256)
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    if picture.mode != mode:
        picture = picture.convert(mode)
    if (ratio := MAX_SIDE / max(picture.size)) < 1:
        width, height = (max(1, round(side * ratio)) for side in picture.size)
        picture = picture.resize((width, height))
    return PIL.ImageOps.exif_transpose(picture)


def _encode(picture: "PIL.Image.Image", lossless: bool) -> Image:
    """Use PNG for a drawing that fits `MAX_BYTES`, and else the best JPEG that does."""
    import PIL.Image

    if lossless and len(data := _save(picture, "PNG")) <= MAX_BYTES:
        return Image("image/png", data)
    opaque = PIL.Image.new("RGB", picture.size, "white")
    opaque.paste(picture, mask=picture if picture.mode == "RGBA" else None)
    for quality in _JPEG_QUALITIES:
        if len(data := _save(opaque, "JPEG", quality=quality)) <= MAX_BYTES:
            break
    return Image("image/jpeg", data)


def _save(picture: "PIL.Image.Image", format: str, **options: int) -> bytes:
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()
