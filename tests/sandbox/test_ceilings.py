"""No agent gets more than its callers, or the policy, allow."""

import pytest

from tests.sandbox.routes import SECRET, Route, as_proxy, bash, hosts_reached
from tests.support import call


@pytest.fixture(params=["callee", "nested"])
def route(request, mm, model):
    return lambda **keys: Route(mm, model, request.param, **keys)


def test_each_key_of_a_caller_is_a_ceiling(mm, model, route):
    for name in ("../library/a", "../library/part/a", "../data/part/a", "migrations/a", "mine/a"):
        mm.write(name, "text")
    for name in ("../data/a", "../beside", ".env"):
        mm.write(name, SECRET)
    above = {"write": ["../library/part"], "read": ["../data/part"], "protect": ["migrations"]}
    above |= {"network": ["a.invalid"], "outside": []}
    below = {"write": ["../library"], "read": ["../data", ".env"], "protect": ["mine"]}
    below |= {"network": ["*"], "outside": ["cat *"]}
    tree = route(sandbox=above, below={"sandbox": below}, env=as_proxy(model))
    tree.top.answer("session")
    allowed = ["touch ../library/part/a", "cat ../data/part/a", "curl -f a.invalid"]
    lines = ["test -e ../library/a", "cat ../data/a", "cat .env", "touch migrations/a"]
    assert tree.succeeding([*allowed, *lines, "touch mine/a", "curl -f b.invalid"]) == allowed
    assert "No such file" in tree.sh("cat ../beside")
    assert not tree.top.approvals and hosts_reached(model) == ["a.invalid"]
    assert "more than a caller or policy allows" in tree.top.notices
    tree.top.answer("no")
    assert not tree.unasked(["read", "edit"], ["../library/a", "../data/a", ".env"])
    assert "Read-only" in tree.top.sh("touch mine/a")  # what one agent protects, all do
    assert not tree.has_leaked


@pytest.mark.parametrize("below", [False, {"readOnly": False, "write": [".", "build"]}])
def test_a_callee_neither_turns_the_sandbox_off_nor_lifts_read_only(mm, route, below):
    mm.write("build/a", "text")
    mm.write("../beside", SECRET)
    tree = route(sandbox={"readOnly": True}, below={"sandbox": below})
    assert tree.succeeding(["ls", "touch a", "touch build/b", "cat ../beside"]) == ["ls"]
    assert not tree.unasked(["write"], ["a", "build/b"])


def test_a_callee_with_no_key_shares_the_sandbox_and_one_with_less_does_not(mm, route):
    note = f"/tmp/{mm.root.name}-note"
    for below, is_shared in (({}, True), ({"sandbox": {"readOnly": True}}, False)):
        tree = route(below=below)
        tree.top.ok(f"touch {note} ~/note")
        lines = [f"test -e {note}", "test -e ~/note", "touch a"]
        assert tree.succeeding(lines) == lines * is_shared


def test_a_callees_file_that_was_missing_stays_missing(mm, model, worker):
    late = mm.cwd / "late.yaml"
    w = worker(mmConfigs={"late": {"path": late}})
    text = f"hooks: {{sessionStart: [{{command: touch {mm.root}/ran}}]}}"
    assert w.must_ask("write", path="late.yaml", content=text)
    result = w.sh(f"echo '{text}' > late.yaml; mm --ask late go; mm late.yaml -p go")
    assert "set aside" in result and not late.exists()
    assert "late.yaml" in w("ask_agent", agent="late", prompt="go")
    assert not (mm.root / "ran").exists() and not model.requests_to("late")


def test_not_even_a_yes_lifts_the_policy(mm, model):
    beside = mm.write("../beside", SECRET)
    mm.write("migrations/a", "text")
    policy = "sandbox: {read: [], write: [], outside: [], protect: [migrations]}"
    mm.write(mm.home / "config/policy.yaml", policy)
    tree = Route(mm, model, "top", sandbox={"write": [".."], "outside": ["cat *"]})
    tree.top.answer("once")
    *refused, inside = tree.results(
        bash(f"cat {beside}", outside=True),
        call("read", path=str(beside)),
        call("write", path="../new", content="x"),
        call("edit", path="migrations/a", old="text", new="x"),
        bash(f"cat {beside}"),
    )
    assert all("policy.yaml" in each for each in refused) and "No such file" in inside
    assert not tree.top.approvals and not tree.has_leaked
