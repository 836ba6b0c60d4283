"""What a prompt can be and hold: data, images, a user's command, and the choice of model."""

import base64
import io

import PIL.Image
import pytest

from tests.support import RpcError
from tests.support.conversations import query
from tests.support.peers import local


def png():
    data = io.BytesIO()
    PIL.Image.new("RGB", (40, 30), "red").save(data, "PNG")
    return data.getvalue()


def send(client, session, *blocks, **meta):
    reply = client.call("session/prompt", sessionId=session, prompt=blocks, _meta={"mm": meta})
    return reply["_meta"]["mm"]


def text(words):
    return {"type": "text", "text": words}


def test_literal_text_is_never_a_command(mm, model):
    client = mm.connect(mm.agent(mmConfigs={"expert": local(mm, "expert")}))
    model.say("A question.")
    assert send(client, client.new_session(), text("/ask-expert hi"), literal=True)["status"] == 0
    assert [(sent.model, sent.last) for sent in model.requests] == [("agent", "/ask-expert hi")]


def test_an_image_is_stored_once_and_comes_back_in_a_resumed_session(mm, model):
    encoded = base64.b64encode(png()).decode()
    client = mm.connect(mm.agent())
    model.always("Red.")
    session = client.new_session()
    send(
        client, session, text("This?"), {"type": "image", "mimeType": "image/png", "data": encoded}
    )
    link = {"type": "resource_link", "uri": mm.write("a.png", png()).as_uri(), "name": "a.png"}
    send(client, session, text("And this?"), link)
    mm.stop_daemon()
    mm.run("-c", "-p", "Again?", status=0)
    assert model.requests[-1].text.count(encoded) == 2
    assert query(mm, "SELECT data FROM images") == [(png(),)]
    mm.ctl("rm", session, status=0)
    assert mm.stored(png()) == []


def test_the_users_command_reaches_the_model_through_the_filter(mm, model):
    mask = mm.hook("mask", code="reply = {'output': event['output'].replace('dummy', '***')}")
    client = mm.connect(mm.agent(hooks={"postToolCall": [mask]}), env={"MY_TOKEN": "dummy"})
    session = client.new_session()
    client.call("_mm/shell", sessionId=session, command="echo key=$MY_TOKEN; exit 3")
    assert "key=dummy" in client.updates("tool_call_update")[-1]["content"][0]["content"]["text"]
    assert model.requests == []
    model.say("It failed.")
    client.prompt(session, "Why?")
    sent = model.requests[0].last
    assert "key=***" in sent and "status 3" in sent and "dummy" not in sent


def test_an_editor_can_choose_the_model(mm, model):
    def choose(name, option="model"):
        method = "session/set_config_option"
        return client.call(method, sessionId=session, configId=option, value=name)["configOptions"]

    client = mm.connect(mm.agent())
    client.call("initialize", protocolVersion=1)
    session = client.new_session()
    client.wait_for(lambda _: client.updates("config_option_update"))
    (option,) = client.updates("config_option_update")[0]["configOptions"]
    assert {"openai/agent", "local"} <= {choice["value"] for choice in option["options"]}
    model.always("Yes.")
    for name in ("other", "agent"):
        assert choose(f"openai/{name}")[0]["currentValue"] == f"openai/{name}"
        client.prompt(session, "Who?")
    assert [sent.model for sent in model.requests] == ["other", "agent"]
    with pytest.raises(RpcError, match="no option"):
        choose("fast", "mode")
