"""Pictures: checked, bounded and scaled."""

import io
import random

import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmd import images
from mmd.errors import ToolError
from mmd.images import load_image, looks_like_image


def saved(picture, format="PNG", **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def red(format="PNG", size=(40, 20), **options):
    return saved(PIL.Image.new("RGB", size, "red"), format, **options)


def opened(image):
    picture = PIL.Image.open(io.BytesIO(image.data))
    assert picture.get_format_mimetype() == image.mime_type
    return picture


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_a_small_picture_is_left_as_it_is(format):
    assert load_image(red(format)).data == red(format)


@pytest.mark.parametrize("format", ["GIF", "WEBP"])
def test_a_format_that_some_servers_refuse_becomes_png(format):
    assert looks_like_image(red(format))
    picture = opened(load_image(red(format)))
    assert (picture.format, picture.size) == ("PNG", (40, 20))


@pytest.mark.parametrize(("size", "scaled"), [((3136, 200), (1568, 100)), ((1, 9000), (1, 1568))])
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_a_large_picture_is_scaled(format, size, scaled):
    assert opened(load_image(red(format, size))).size == scaled


def test_a_heavy_picture_is_compressed():
    noise = PIL.Image.frombytes("RGBA", (700, 700), random.Random(0).randbytes(700 * 700 * 4))
    image = load_image(saved(noise, compress_level=0))
    assert len(image.data) <= images.MAX_BYTES
    assert opened(image).size == (700, 700)


def test_a_photograph_is_turned_upright():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    assert opened(load_image(red("JPEG", exif=exif))).size == (20, 40)


def test_sixteen_bit_grey_keeps_its_shade():
    grey = saved(PIL.Image.new("I;16", (4, 4), 0x8000))
    assert opened(load_image(grey)).getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a PNG"),
        (b"<svg/>", "not a PNG"),
        (red()[:-30], "damaged"),
        (red() + bytes(images.MAX_SOURCE_BYTES), "larger than 20 MiB"),
        (saved(PIL.Image.new("1", (8000, 8000))), "50,000,000 pixels"),
    ],
    ids=["empty", "text", "cut short", "many bytes", "many pixels"],
)
def test_what_is_no_usable_picture_is_refused(data, cause):
    with pytest.raises(ToolError, match=cause):
        load_image(data)


@settings(max_examples=150)
@given(st.sampled_from(["PNG", "JPEG", "GIF", "WEBP"]), st.integers(0, 700), st.binary(max_size=3))
def test_a_damaged_picture_is_refused_or_can_be_shown(format, place, damage):
    data = red(format)
    place %= len(data)
    try:
        image = load_image(data[:place] + damage + data[place + 1 :])
    except ToolError:
        return
    opened(image).load()
