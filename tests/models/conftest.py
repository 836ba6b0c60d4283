import shutil
import ssl

import pytest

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
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = "-keyout key.pem -out cert.pem -addext subjectAltName=IP:127.0.0.1"
    mm.command("openssl", *make.split(), *names.split(), status=0)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(mm.cwd / "cert.pem", mm.cwd / "key.pem")
    return context
