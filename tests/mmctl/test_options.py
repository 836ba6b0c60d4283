"""The options of `mm` that change what an agent may do."""

import pytest

from tests.support import call


def test_allow_and_deny_add_to_the_files_rules(mm, model):
    names = ("filed", "one", "two", "denied", "unlisted")
    model.say(*(call("bash", command=f"touch {name}") for name in names), "Done.")
    rules = ["--allow", "bash(touch one)", "--allow=bash(touch two)"]
    rules += ["--allow", "bash(touch denied)", "--deny", "bash(touch denied)"]
    mm.run(mm.agent(allow=["bash(touch filed)"]), *rules, "-p", "Go.", status=4)
    assert [name for name in names if (mm.cwd / name).exists()] == ["filed", "one", "two"]
    assert "bash(touch denied)" in model.requests[4].last


@pytest.mark.parametrize("option", ["--allow", "--deny"])
def test_a_bad_rule_is_named_before_any_request(mm, model, option):
    assert "bash(rm" in mm.run(mm.agent(), option, "bash(rm", "-p", "Go.", status=2).stderr
    assert not model.requests


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("options", "env", "is_seen"),
    [([], {}, False), (["--no-sandbox"], {}, True), ([], {"MM_SANDBOX": "off"}, True)],
)
def test_the_sandbox_is_on_unless_it_is_turned_off(mm, model, options, env, is_seen):
    beside = mm.write(mm.root / "user/notes", "a dummy secret")
    model.say(call("bash", command=f"cat {beside}"), "Done.")
    mm.run(mm.agent(yolo=True), *options, "-p", "Go.", env=env, status=0)
    assert ("a dummy secret" in model.requests[1].last) == is_seen
