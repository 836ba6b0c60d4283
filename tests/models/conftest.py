import pytest

from tests.support.servers import tls_context

APIS = {
    "chat": {"provider": "openai"},
    "responses": {"provider": "openai", "api": "responses"},
    "anthropic": {"provider": "anthropic"},
    "ollama": {"provider": "ollama"},
}


class Conversation:
    """A session on the socket, with a scripted model of these settings."""

    def __init__(self, mm, settings, env=None, **keys):
        agent = mm.agent(model={"name": "agent", **settings}, **{"yolo": True} | keys)
        self.client = mm.connect(agent, env=env, events=True)
        self.id = self.client.new_session()

    def ask(self, text="go"):
        return self.client.prompt(self.id, text)

    @property
    def notices(self):
        events = self.client.params_of("_mm/event")
        return "\n".join(event["text"] for event in events if event["type"] == "notice")


@pytest.fixture
def talk(mm):
    """Opens a `Conversation`: `talk("responses", {"retries": 1}, tools=[])`."""
    return lambda api="chat", model=None, **keys: Conversation(
        mm, APIS[api] | (model or {}), **keys
    )


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def tls(mm):
    """A server's TLS context for 127.0.0.1. Its certificate is `cert.pem` in the working folder."""
    return tls_context(mm.cwd / "cert.pem")
