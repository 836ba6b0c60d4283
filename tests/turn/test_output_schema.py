"""`outputSchema`: the answer is JSON that fits, or there is none."""

import json

import pytest

from tests.support import Answer, Call, wait_until
from tests.support.docs import blocks
from tests.support.peers import ask, local, remote

SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}},
    "required": ["ok"],
    "additionalProperties": False,
}
FITS, MISFIT = '{"ok": true}', '{"ok": "unheard-of"}'


@pytest.mark.parametrize("provider", ["openai", "anthropic", "ollama"])
def test_the_providers_own_structured_output_is_used(mm, model, provider):
    model.say(FITS)
    agent = mm.agent(model=f"{provider}/agent", outputSchema=SCHEMA, tools=[])
    keys = {"OPENAI_API_KEY": "key", "ANTHROPIC_API_KEY": "key"}
    assert mm.run(agent, "-p", "go", env=keys, status=0).stdout == f"{FITS}\n"
    assert json.dumps(SCHEMA) in model.requests[0].text


def test_a_misfit_is_sent_back_and_only_the_json_is_printed(mm, model):
    looking = Answer("Let me see.", [Call("bash", {"command": "true"})])
    model.say(looking, "Sure!", MISFIT, f"```json\n{FITS}\n```")
    client = mm.connect(mm.agent(outputSchema=SCHEMA, yolo=True))
    assert client.prompt(client.new_session(), "go")["answer"] == client.streamed() == FITS
    assert "not JSON" in model.requests[2].last
    assert "$.ok" in model.requests[3].last


@pytest.mark.parametrize(
    "reply, cause, requests",
    [
        (MISFIT, "properties/ok/type", 3),
        (f"{FITS} Hope that helps!", "not JSON", 3),
        ("[" * 100_000, "nested too deeply", 3),
        (Answer(FITS, cut_off=True), "cut off", 1),
    ],
    ids=["misfit", "chatter", "deep", "cut off"],
)
def test_a_failure_prints_nothing(mm, model, reply, cause, requests):
    model.always(reply)
    done = mm.run(mm.agent(outputSchema=SCHEMA), "-p", "go", status=1)
    assert (done.stdout, cause in done.stderr, len(model.requests)) == ("", True, requests)


def test_a_terminal_never_shows_a_misfit(mm, model, window):
    model.always(MISFIT)
    shown = window(mm.agent(outputSchema=SCHEMA), "-p", "go")
    assert shown.status() == 1
    assert "outputSchema" in shown.text
    assert "unheard-of" not in shown.received


@pytest.mark.parametrize("kind", [local, remote])
def test_a_callee_keeps_to_its_own_schema(mm, model, kind):
    agent = mm.agent(yolo=True, mmConfigs={"judge": kind(mm, "judge", outputSchema=SCHEMA)})
    model.say(MISFIT, FITS, to="judge")
    model.always(MISFIT, to="judge")
    model.say(ask("judge"), ask("judge"), "In plain words.")
    assert mm.run(agent, "-p", "go", status=0).stdout == "In plain words.\n"
    fitting, failed = model.requests[-1].contents("tool")
    assert (fitting, "outputSchema" in failed, "unheard-of" in failed) == (FITS, True, False)
    assert mm.run(agent, "--ask", "judge", "go", status=1).stdout == ""


def test_patterns_are_checked(mm, model):
    model.say('"b"', '"a"')
    agent = mm.agent(outputSchema={"type": "string", "pattern": "^a$"})
    assert mm.run(agent, "-p", "go", status=0).stdout == '"a"\n'


def test_a_pattern_that_backtracks_holds_up_nobody_else(mm, model):
    model.say(json.dumps("a" * 60 + "!"))
    model.say("Here.", to="other")
    stuck = mm.spawn("mm", mm.agent(outputSchema={"pattern": "^(a+)+$"}), "-p", "go")
    wait_until(lambda: model.requests)
    assert mm.run(mm.agent("other"), "-p", "go", status=0).stdout == "Here.\n"
    stdout, stderr = stuck.communicate()
    assert (stuck.returncode, stdout, "backtracks" in stderr) == (1, "", True)


def test_the_guide_works_as_written(mm, model):
    agent, command, printed = (block.text for block in blocks("how-to/get-structured-answers.md"))
    mm.write("triage.yaml", agent)
    model.always(printed)
    done = mm.command("sh", "-c", command, env={"MM_MODEL": "openai/any"}, status=0)
    assert done.stdout == printed
