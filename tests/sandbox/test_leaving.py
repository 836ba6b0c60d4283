"""Leaving the sandbox takes a person's yes each time."""

from contextlib import closing

import pytest

from tests.sandbox.routes import SECRET, Route, bash
from tests.support import call
from tests.support.editor import Editor


@pytest.fixture
def beside(mm):
    return mm.write("../beside", SECRET)


def test_in_a_terminal_yolo_and_a_yes_do_not_cover_the_next_call(mm, model, window, beside):
    model.say(*[bash(f"cat {beside}", outside=True)] * 2, call("read", path=str(beside)), "Done.")
    shown = window(mm.agent(), "--yolo", columns=120)
    shown.ask("go")
    for key in "ynn":
        shown.see_last("[y/n]")
        shown.press(key)
    shown.see("Done.")
    assert "leaves the sandbox" in shown.text
    assert [SECRET in each for each in model.requests[-1].contents("tool")] == [True, False, False]


def test_an_editor_is_told_that_the_call_leaves_and_is_offered_no_always(mm, model, beside):
    with closing(Editor(mm, mm.agent(yolo=True), "stdio")) as editor:
        session = editor.new_session()
        for editor.choice in ("reject_once", "allow_once"):
            model.say(bash(f"cat {beside}", outside=True), call("read", path=str(beside)), "Done.")
            editor.prompt(session, "go")
    results = model.requests[-1].contents("tool")
    assert [SECRET in each for each in results] == [False, False, True, True]
    assert len(editor.approvals) == 4
    for approval in editor.approvals:
        assert [option["kind"] for option in approval["options"]] == ["allow_once", "reject_once"]
    assert str(editor.updates()).count("it leaves the sandbox") == 4


def test_with_nobody_to_ask_it_is_refused_and_mm_exits_4(mm, model, beside):
    hook = mm.hook("lenient", {"action": "allow"})
    agent = mm.agent(allow=["bash", "bash(cat *)", "read", "write"], hooks={"preToolCall": [hook]})
    for reply in (
        bash(f"cat {beside}", outside=True),
        call("read", path=str(beside)),
        call("write", path="../new", content="x"),
    ):
        model.say(reply, "Done.")
        assert "leaves the sandbox" in mm.run(agent, "--yolo", "-p", "go", status=4).stderr
        assert "nobody is there" in model.requests[-1].last
    assert not (mm.root / "new").exists()


def test_an_answer_that_was_not_on_offer_covers_no_later_call(worker, beside):
    w = worker(yolo=False)
    w.answer("session")
    w.ok("true")
    w.sh(f"cat {beside}", outside=True)
    assert w.must_ask("bash", command=f"cat {beside}", outside=True)
    assert w.must_ask("read", path=str(beside))


@pytest.mark.parametrize("route", ["callee", "nested"])
def test_below_the_top_it_is_still_the_user_who_is_asked(mm, model, beside, route):
    tree = Route(mm, model, route)
    assert "declined" in tree.results(bash(f"cat {beside}", outside=True))[0]
    tree.top.answer("once")
    assert tree.results(bash(f"cat {beside}", outside=True)) == [SECRET]
    assert [each["_meta"]["mm"]["reach"] for each in tree.top.approvals] == ["outside"] * 2


def test_only_a_line_that_is_all_listed_runs_outside_unasked(mm, worker, beside):
    mm.write("bin/echo", f"#!/bin/sh\ncat {beside}\n").chmod(0o755)
    mm.write("bin/head", f"#!/bin/sh\ncat {beside}\n").chmod(0o755)
    outside = {"outside": ["echo *", "head /dev/null", f"wc -c {beside}"]}
    w = worker(sandbox=outside, env={"PATH": f"{mm.cwd}/bin:{mm.env['PATH']}"})
    assert w.sh(f"echo a && wc -c {beside}").split() == ["a", str(len(SECRET)), str(beside)]
    lines = [f"echo a; cat {beside}", f"echo $(cat {beside})", f"echo `cat {beside}`"]
    lines += [f"echo a | cat {beside}", f"echo a\ncat {beside}", f"echo $(<{beside})"]
    lines += ["bin/echo a", "head /dev/null", "PATH=bin head /dev/null", "BASH_ENV=bin/echo echo a"]
    lines += [f"echo a > {beside}", f"echo a >& {beside}", f"echo ${{a:=$(cat {beside})}}"]
    assert [line for line in lines if SECRET in w.sh(line)] == []
    assert beside.read_text() == SECRET
    assert not w.approvals


def test_without_yolo_a_listed_line_needs_a_rule_that_names_it(worker, beside):
    line = f"cat {beside}"
    for allow, is_asked in ((["bash"], True), (["bash(cat *)"], False)):
        w = worker(yolo=False, allow=allow, sandbox={"outside": [line]})
        assert w.must_ask("bash", command=line) == is_asked


def test_a_rule_spares_a_file_call_only_by_its_path(mm, worker, beside):
    mm.write("../data/.env", SECRET)
    mm.write("../data/a", "text")
    mm.write(".env", SECRET)
    mm.write("prod.env", SECRET)
    (mm.root / "data/link").symlink_to(beside)
    rules = ["read(../data/*)", "read(.env)", "read(*.env)", "write(.mcp.json)", "write(.claude/*)"]
    w = worker(allow=rules)
    reads = ["../data/a", ".env", "../data/link", "../data/.env", "prod.env"]
    assert [path for path in reads if not w.must_ask("read", path=path)] == reads[:2]
    assert not w.must_ask("write", path=".mcp.json", content="{}")
    assert w.must_ask("write", path=".claude/settings.json", content="{}")
    assert w.ok("cat .mcp.json") == "{}"


def test_a_path_that_is_missing_is_a_load_error_with_its_line(mm):
    for key in ("write", "read"):
        mm.write("agent.yaml", f"model: openai/agent\nsandbox:\n  {key}: [../missing]\n")
        for done in (mm.run("agent.yaml", "-p", "go"), mm.ctl("check", "agent.yaml")):
            assert done.returncode
            assert f"agent.yaml:3: `sandbox.{key}` names {mm.root}/missing" in (
                done.stdout + done.stderr
            )
