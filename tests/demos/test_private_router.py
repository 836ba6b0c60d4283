"""demos/private-router: no secret reaches the expert's server."""

import json
import shutil
from contextlib import closing

import pytest

from tests.support import ROOT
from tests.support.docs import examples
from tests.support.model_server import ModelServer
from tests.support.peers import ask

SECRETS = ("sk-FAKE0000", "acme_FAKE000000", "ghp_" + "FAKE" * 9)


@pytest.fixture
def hosted(mm):
    """The expert's server, which is not the router's."""
    for demo in ("private-router", "wasm-hooks/hooks"):
        shutil.copytree(ROOT / "demos" / demo, mm.root / demo)
    mm.cwd = mm.root / "private-router"
    with closing(ModelServer()) as server:
        server.always("The key has expired.")
        mm.env |= {"ANTHROPIC_BASE_URL": server.origin, "ANTHROPIC_API_KEY": "key"}
        yield server


def leaked(server):
    received = "".join(f"{r.headers}{r.text}" for r in (*server.requests, *server.lookups))
    return [secret for secret in SECRETS if secret in received]


def run(mm, *arguments, status=0):
    return mm.run("agent.yaml", "--model", "openai/agent", *arguments, status=status).stdout


def test_its_hook_tests_pass(mm, hosted):
    cases = json.loads(mm.ctl("hook", "test", "agent.yaml", "--json", status=0).stdout)
    assert "masks the conversation" in json.dumps(cases)


def test_secrets_are_masked_in_the_question_and_the_transcript(mm, model, hosted):
    first, second, third = SECRETS
    model.say(
        f"Noted: {second}.", ask("expert", f"Why is {third} refused?", with_context=True), "Ah."
    )
    run(mm, "-p", f"My key is {first}.")
    assert hosted.requests == []
    assert run(mm, "-c", "-p", "Ask the expert.") == "Ah.\n"
    assert model.requests[-1].last == "The key has expired."
    assert hosted.requests[0].text.count("[masked]") == 4  # the system prompt has one
    run(mm, "-c", "-p", f"/ask-expert And {first}?")
    run(mm, "--ask", "expert", f"And {second}?")
    assert (len(hosted.requests), leaked(hosted)) == (3, [])


def test_nothing_leaves_if_the_filter_fails(mm, hosted):
    mm.write("agent.yaml", mm.read("agent.yaml").replace("inherit: true", "read: [absent]"))
    assert "secret_filter" in mm.run("agent.yaml", "--ask", "expert", SECRETS[0], status=3).stderr
    assert hosted.requests == []


@pytest.mark.real_model
@pytest.mark.timeout(900)
def test_the_readme_works_on_the_embedded_model(mm, hosted):
    (commands,) = examples(ROOT / "demos/private-router/README.md", "sh")
    stdout, stderr = mm.spawn("sh", "-ec", commands).communicate()
    print(stdout, stderr)
    assert stdout.endswith("The key has expired.\n")
    assert (len(hosted.requests) > 1, leaked(hosted)) == (True, [])
