"""Pictures: checked, bounded, scaled, and sent through every API."""

import base64
import io
import random

import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmd import images
from mmd.errors import ToolError
from mmd.images import load_image, looks_like_image
from tests.support import ROOT, Raw, call, calls, http_error
from tests.support.bounds import start_with
from tests.support.strict import strict_turns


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


def test_damaged_metadata_is_dropped_as_a_viewer_would():
    header_end = 33
    damaged = b"\0\0\0\2iCCPxx\0\0\0\0"
    assert load_image(red()[:header_end] + damaged + red()[header_end:]).data == red()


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


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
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


def encoded(data):
    return base64.b64encode(data).decode()


def show(chat, data):
    block = {"type": "image", "mimeType": "image/png", "data": encoded(data)}
    prompt = [{"type": "text", "text": "What is this?"}, block]
    return chat.client.call("session/prompt", sessionId=chat.id, prompt=prompt)["_meta"]["mm"]


def test_images_from_the_user_and_from_a_tool_reach_the_model(mm, talk, model, api):
    mm.write("photo.jpg", red("JPEG"))
    model.say(call("read", path="photo.jpg"), "Red.")
    assert show(talk(api), red())["answer"] == "Red."
    sent = model.requests[1]
    assert [sent.text.count(encoded(data)) for data in (red(), red("JPEG"))] == [1, 1]
    if api == "chat":
        assert len(strict_turns(sent)) == 5


@pytest.mark.parametrize(
    "refusal",
    [
        http_error(404, "No endpoints found that support image input"),
        Raw((ROOT / "tests/fixtures/wire/llamacpp-responses-image.response.txt").read_bytes(), 500),
        http_error(400, "content must be a string"),
    ],
)
def test_a_model_that_takes_no_images_gets_a_note(talk, model, refusal):
    model.always(lambda sent: refusal if encoded(red()) in sent.text else "I can't see it.")
    chat = talk()
    assert show(chat, red())["answer"] == "I can't see it."
    chat.ask("Never mind.")
    assert "An image is left out" in model.requests[-1].contents("user")[0]
    assert "does not take an image" in chat.notices
    assert len(model.requests) == 3


def test_an_outage_that_mentions_images_costs_none(talk, model):
    model.say(http_error(503, "the image service is restarting"), "Red.")
    show(talk(), red())
    assert encoded(red()) in model.requests[1].text


@pytest.mark.parametrize("sees", [True, False])
def test_ollama_is_asked_first_since_it_ignores_an_image_in_silence(talk, model, sees):
    model.pages["/api/show"] = {"capabilities": ["tools", *["vision"] * sees]}
    model.say("Red.")
    show(talk("ollama"), red())
    (sent,) = model.requests
    assert (encoded(red()) in sent.text, "An image is left out" in sent.last) == (sees, not sees)


def test_a_server_that_takes_one_image_gets_the_newest(talk, model):
    too_many = http_error(400, "At most 1 image(s) may be provided in one request.")
    model.always(lambda sent: too_many if sent.text.count(";base64,") > 1 else "Red.")
    chat = talk()
    show(chat, red())
    show(chat, red("JPEG"))
    assert encoded(red("JPEG")) in model.requests[-1].text


def test_a_summary_is_made_without_the_images(talk, model):
    model.always("Red.")
    chat = talk()
    show(chat, red())
    chat.ask("/compact")
    chat.ask("And now?")
    assert "What is this? [an image]" in model.requests[1].last
    assert [encoded(red()) in sent.text for sent in model.requests] == [True, False, False]


def noise(seed):
    """A picture of about 5 kB that is like no other."""
    return saved(PIL.Image.frombytes("RGB", (40, 40), random.Random(seed).randbytes(4800)))


@pytest.fixture
def photos(mm):
    """Pictures named 0.png to 11.png, and a daemon whose requests have room for eight."""
    start_with(mm, {"models.history.MAX_IMAGE_BYTES": 41_000})
    pictures = [mm.write(f"{number}.png", noise(number)).read_bytes() for number in range(12)]
    return lambda sent: [n for n, data in enumerate(pictures) if encoded(data) in sent.text]


def test_the_oldest_images_make_room_and_can_be_read_again(photos, talk, model, api):
    model.say(*(call("read", path=f"{number}.png") for number in (*range(10), 0)), "Noise.")
    chat = talk(api)
    assert chat.ask()["answer"] == "Noise."
    assert [photos(sent) for sent in model.requests[8:]] == [
        [0, 1, 2, 3, 4, 5, 6, 7],
        [5, 6, 7, 8],
        [5, 6, 7, 8, 9],
        [0, 5, 6, 7, 8, 9],
    ]
    assert model.requests[-1].text.count("left out here to make room") == 5
    assert chat.notices == "to make room, the model gets a note for the 5 oldest images"


def test_images_that_the_model_has_yet_to_see_get_all_the_room(photos, talk, model):
    model.say(calls(*(call("read", path=f"{number}.png") for number in range(12))), "Noise.")
    talk().ask()
    assert photos(model.requests[1]) == [4, 5, 6, 7, 8, 9, 10, 11]
