"""Hooks see the type and size of images, and can drop them."""

import io

import pytest
from PIL import Image

from tests.support import call


@pytest.fixture
def picture(mm):
    data = io.BytesIO()
    Image.new("RGB", (8, 8)).save(data, "PNG")
    return {"mimeType": "image/png", "bytes": len(mm.write("a.png", data.getvalue()).read_bytes())}


def read_through(mm, model, *hooks):
    """Return whether the model got the image, and the result's text."""
    model.say(call("read", path="a.png"), "Done.")
    mm.run(mm.agent(hooks={"postToolCall": hooks}), "-p", "Look.", status=0)
    return "data:image/png" in str(model.requests[-1].body), model.requests[-1].text


def test_a_hook_may_keep_or_drop_images_and_no_more(mm, model, picture):
    echo = mm.hook("echo", code="reply = {'attachments': event['attachments']}")
    assert read_through(mm, model, echo)[0]
    assert mm.hook_inputs("echo")[0]["attachments"] == [picture]

    assert not read_through(mm, model, mm.hook("drop", {"attachments": []}), mm.hook("next"))[0]
    assert mm.hook_inputs("next")[0]["attachments"] == []

    for wrong in ([picture, picture], "none"):
        has_image, text = read_through(mm, model, mm.hook("wrong", {"attachments": wrong}))
        assert not has_image and "withheld" in text


def test_a_case_can_give_and_expect_attachments(mm, picture):
    cases = [
        {"input": {"attachments": [picture]}, "expect": {"outcome": "rewrite", "attachments": []}},
        {"input": {"prompt": "No image."}, "expect": {"outcome": "pass", "attachments": []}},
    ]
    hooks = {"preGeneration": [{"python": "def hook(event):\n  return {'attachments': []}"}]}
    agent = mm.agent(hooks=hooks, hookTests=[case | {"event": "preGeneration"} for case in cases])
    mm.ctl("hook", "test", agent, status=0)
