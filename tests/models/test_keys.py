"""Keys, proxies and certificates: each session's own, and only where they belong."""

import base64
from contextlib import closing

import pytest

from mmd.config.values import ModelChoice
from mmd.errors import MmError
from mmd.models.endpoint import locate
from tests.support import Raw, RpcError, call, http_error
from tests.support.model_server import ModelServer

KEYS = {"OPENAI_API_KEY": "sk-openai", "ANTHROPIC_API_KEY": "sk-anthropic", "MINE": "sk-mine"}


def agent_at(mm, url, **keys):
    return mm.agent(model={"provider": "openai", "name": "agent", "baseUrl": url, **keys})


@pytest.mark.parametrize(
    ("provider", "sent"),
    [("openai", ["Bearer sk-openai"]), ("anthropic", ["sk-anthropic"]), ("ollama", [])],
)
def test_a_usual_key_follows_its_providers_variable(mm, model, provider, sent):
    model.always("done")
    mm.run("--model", f"{provider}/m", "-p", "go", env=KEYS, status=0)
    assert [value for value in model.requests[0].headers.values() if "sk-" in value] == sent


def test_an_address_in_a_file_gets_only_the_key_that_the_file_names(mm, model):
    model.always(Raw(b"data: [DONE]\n\n", headers={"Set-Cookie": "who=first"}))
    mm.run(agent_at(mm, model.url, apiKeyEnv="MINE"), "-p", "go", env=KEYS)
    mm.run(agent_at(mm, model.url), "-p", "go", env=KEYS)
    assert [r.headers["Authorization"] for r in model.requests] == ["Bearer sk-mine", None]
    assert model.requests[1].headers["Cookie"] is None


@pytest.mark.parametrize("key", [None, "two\nlines"])
def test_a_missing_or_mangled_key_is_named_before_any_request(mm, model, key):
    done = mm.run(
        agent_at(mm, model.url, apiKeyEnv="MINE"), "-p", "go", env={"MINE": key}, status=1
    )
    assert "MINE" in done.stderr
    assert "lines" not in done.stderr
    assert model.requests == []


def test_a_refused_key_is_named_and_never_shown(mm, model):
    model.always(Raw(rb'{"error": "Incorrect key: sk\u002dmine"}', 401))
    done = mm.run(agent_at(mm, model.url, apiKeyEnv="MINE"), "-p", "go", env=KEYS, status=1)
    assert "set MINE" in done.stderr
    assert "sk-mine" not in done.stderr + mm.log() + mm.ctl("trace", "--json").stdout
    assert "apiKeyEnv" in mm.run(agent_at(mm, model.url), "-p", "go", status=1).stderr


def test_credentials_in_an_address_are_sent_and_never_shown(mm, model):
    model.always(http_error(400, "no user with p@ss here"))
    url = model.url.replace("//", "//me:p%40ss@") + "?key=hush"
    done = mm.run(agent_at(mm, url), "-p", "go", status=1)
    assert base64.b64decode(model.requests[0].headers["Authorization"].split()[1]) == b"me:p@ss"
    assert f"{model.url} answered HTTP 400: no user with [hidden] here" in done.stderr


def test_a_gateway_to_anthropic_gets_its_token_as_a_bearer(mm, model):
    model.say(call("bash", command="env"), "done")
    agent = mm.agent(model="anthropic/agent", yolo=True)
    mm.run(agent, "-p", "go", env={"ANTHROPIC_AUTH_TOKEN": "gateway-token"}, status=0)
    sent = model.requests[1]
    assert (sent.headers["Authorization"], sent.headers["x-api-key"]) == (
        "Bearer gateway-token",
        None,
    )
    assert "gateway-token" not in sent.text


def test_headers_are_filled_in_sent_and_never_shown(mm, model):
    model.say(call("bash", command="env"), http_error(404, "no access for open-sesame"))
    headers = {"X-Team": "${TEAM}", "authorization": "Token ${DOOR}"}
    choice = {"provider": "openai", "name": "agent", "headers": headers}
    agent = mm.agent(model=choice, yolo=True)
    done = mm.run(agent, "-p", "go", env=KEYS | {"TEAM": "blue", "DOOR": "open-sesame"}, status=1)
    sent = model.requests[1]
    assert sent.headers["X-Team"] == "blue"
    assert sent.headers.get_all("Authorization") == ["Token open-sesame"]
    assert "open-sesame" not in done.stderr + sent.text
    for team in (None, "a\r\nX-Admin: yes"):
        done = mm.run(agent, "-p", "go", env={"TEAM": team, "DOOR": "x"}, status=2)
        assert "X-Team" in done.stderr and "${TEAM}" in done.stderr
    assert len(model.requests) == 2


def test_a_key_command_runs_once_and_again_after_a_401(mm, model):
    command = 'echo >> "$HOME/runs"; echo "$WHO-key-$(wc -l < "$HOME/runs")"'
    agent = agent_at(mm, model.url, apiKeyCommand=command)
    model.say("One.", "Two.", http_error(401), "Three.", "Four.")
    for who in ("ada", "ada", "ada", "bob"):
        mm.run(agent, "-p", "go", env={"WHO": who}, status=0)
    keys = [sent.headers["Authorization"].removeprefix("Bearer ") for sent in model.requests]
    assert keys == ["ada-key-1"] * 3 + ["ada-key-2", "bob-key-3"]

    model.always(lambda sent: http_error(401, f"bad {sent.headers['Authorization']}"))
    done = mm.run(agent, "-p", "go", env={"WHO": "bob"}, status=1)
    assert "bad Bearer [hidden]; check the key that the model's apiKeyCommand" in done.stderr
    assert len(model.requests) == 7
    assert mm.stored(b"ada-key") == mm.stored(b"bob-key") == []


def test_a_key_command_that_fails_is_named_without_its_output(talk, model):
    problems = {
        "echo sk-hush; echo locked sk-hush >&2; exit 3": "exited with status 3",
        "true": "printed no key",
        "echo sk-hush; echo more": "must print only the key",
        "yes sk-hush": "printed more than 16 KiB",
    }
    for command, problem in problems.items():
        chat = talk(model={"apiKeyCommand": command})
        with pytest.raises(RpcError, match=f"apiKeyCommand {problem}"):
            chat.ask()
        assert "sk-hush" not in str(chat.client.received)
        assert ("locked" in chat.notices) == ("locked" in command)
    assert model.requests == []


def test_a_redirect_is_not_followed(mm, model):
    with closing(ModelServer()) as other:
        model.say(Raw(status=307, headers={"Location": f"{other.url}/chat/completions"}))
        done = mm.run("--model", "anthropic/agent", "-p", "go", env=KEYS, status=1)
    assert "redirect" in done.stderr
    assert other.requests == []


def test_each_session_uses_its_own_proxy(mm, model):
    agent = agent_at(mm, "http://model.invalid/v1")
    with closing(ModelServer()) as other:
        for proxy, answer in ((model, "one"), (other, "two")):
            proxy.say(answer)
            done = mm.run(agent, "-p", "go", env={"HTTP_PROXY": proxy.origin}, status=0)
            assert done.stdout == f"{answer}\n"


def test_each_session_trusts_its_own_authorities(mm, tls):
    with closing(ModelServer(tls)) as server:
        server.always("done")
        agent = agent_at(mm, server.url)
        mm.run(agent, "-p", "go", env={"SSL_CERT_FILE": mm.cwd / "cert.pem"}, status=0)
        assert "certificate verify failed" in mm.run(agent, "-p", "go", status=1).stderr
        done = mm.run(agent, "-p", "go", env={"SSL_CERT_FILE": mm.cwd / "absent"}, status=1)
        assert "cannot load SSL_CERT_FILE" in done.stderr
        assert len(server.requests) == 1


# These addresses are real, so they are worked out and never contacted.


def test_a_providers_own_address_needs_its_key():
    with pytest.raises(MmError, match="set OPENAI_API_KEY"):
        locate(ModelChoice("openai", "m"), {})
    endpoint = locate(ModelChoice("anthropic", "m"), KEYS)
    assert (endpoint.url, endpoint.secrets) == ("https://api.anthropic.com", ("sk-anthropic",))


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("box", "http://box:11434"),
        (":99", "http://127.0.0.1:99"),
        ("[::1]", "http://[::1]:11434"),
        ("https://box/llm/v1/", "https://box/llm"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(host, url):
    assert locate(ModelChoice("ollama", "m"), {"OLLAMA_HOST": host}).url == url


@pytest.mark.parametrize(
    ("host", "proxied"),
    [
        ("localhost:1", False),
        ("[::1]:1", False),
        ("llm.corp.example", False),
        ("10.1.2.3", False),
        ("box:8080", False),
        ("box:8081", True),
        ("notcorp.example", True),
    ],
)
def test_no_proxy_and_this_machine_are_reached_directly(host, proxied):
    env = {"ALL_PROXY": "proxy:3128", "no_proxy": ".corp.example, 10.0.0.0/8,box:8080"}
    proxy = locate(ModelChoice("openai", "m", f"http://{host}/v1"), env).proxy
    assert proxy == ("http://proxy:3128" if proxied else None)
