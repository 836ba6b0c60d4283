"""`mmctl hook new`, `test` and `replay`."""

import json
import shutil
import sys
from pathlib import Path

import pexpect
import pytest

from tests.support import call

# No test's folder is a repository, so these push nothing even if a guard lets them by.
FORCED = ["git push origin main --force", "env git push -uf", "git push --force-with-lease"]
HARMLESS = ["echo git push -f", "git push --follow-tags origin fix-f"]


@pytest.mark.parametrize(("lang", "program"), [("py", "python3"), ("js", "node"), ("go", "go")])
def test_a_new_hook_passes_its_tests_and_guards_an_agent(mm, model, lang, program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    mm.share_cache()
    mm.cwd = mm.cwd / "it's été"
    mm.cwd.mkdir()
    go_cache = {"GOCACHE": (mm.home / "cache/go").resolve()}
    mm.ctl("hook", "new", "guard", "--lang", lang, env=go_cache, status=0)
    assert "2 passed, 0 failed" in mm.ctl("hook", "test", "guard.yaml", status=0).stdout
    model.say(*(call("bash", command=line) for line in FORCED + HARMLESS), "I could not.")
    mm.run(mm.agent(yolo=True, include=["guard.yaml"]), "-p", "Push.", status=0)
    refused = ["is not allowed here" in result for result in model.requests[-1].contents("tool")]
    assert refused == [True] * len(FORCED) + [False] * len(HARMLESS)


def test_new_prefers_tinygo_and_prints_the_commands_without_a_compiler(mm):
    mmctl, env = Path(sys.executable).with_name("mmctl"), {"PATH": mm.cwd / "bin"}
    text = mm.command(mmctl, "hook", "new", "one", "--lang", "go", env=env, status=0).stdout
    assert "tinygo build -o hooks/one.wasm -target=wasip1 -no-debug hooks-src/one/main.go" in text
    assert "GOOS=wasip1 GOARCH=wasm go build -o hooks/one.wasm hooks-src/one/main.go" in text
    for compiler in ("go", "tinygo"):
        mm.write(f"bin/{compiler}", "#!/bin/sh\nexit 1\n").chmod(0o700)
    done = mm.command(mmctl, "hook", "new", "two", "--lang", "go", env=env, status=1)
    assert "tinygo could not build" in done.stderr


@pytest.mark.parametrize("taken", ["guard.yaml", "hooks/guard.py"])
def test_new_never_overwrites(mm, taken):
    mine = mm.write(taken, "mine")
    assert f"{taken} already exists" in mm.ctl("hook", "new", "guard", status=1).stderr
    assert [path for path in mm.cwd.rglob("*") if path.is_file()] == [mine]
    assert mine.read_text() == "mine"


def test_a_failed_case_says_what_was_expected_and_who_decided(mm):
    mm.ctl("hook", "new", "guard", status=0)
    mm.write(
        "guard.yaml", mm.read("guard.yaml").replace("git push --force, git push -f", "git push")
    )
    assert mm.ctl("hook", "test", "guard.yaml", status=1).stdout.splitlines() == [
        "✓ refuses a force-push",
        "✗ lets an ordinary push through  guard.yaml:15",
        "    outcome",
        '      expected: "pass"',
        '      got:      "deny"',
        "    decided by guard.py: git push is not allowed here",
        "guard.yaml: 1 passed, 1 failed",
    ]
    report = json.loads(mm.ctl("hook", "test", "guard.yaml", "--json", status=1).stdout)
    assert [case["passed"] for case in report["files"][0]["cases"]] == [True, False]


def test_a_file_without_cases_fails_even_beside_one_that_passes(mm):
    mm.ctl("hook", "new", "guard", status=0)
    done = mm.ctl("hook", "test", mm.agent(), "guard.yaml", status=1)
    assert "agent.yaml has no hookTests" in done.stderr
    assert "2 passed" in done.stdout
    mm.write("bad.yaml", "hookTests: 3\n")
    assert "bad.yaml:1" in mm.ctl("hook", "test", "bad.yaml", "guard.yaml", status=2).stderr


def test_replay_lists_what_a_new_guard_would_have_stopped(mm, model):
    model.say(call("bash", command="git push -f"), call("bash", command="true"), "Done.")
    mm.run(mm.agent(yolo=True), "-p", "Push.", status=0)
    mm.ctl("hook", "new", "guard", status=0)
    replay = ("hook", "replay", "guard.yaml")
    change, why, _, total = mm.ctl(*replay, "--since", "7d").stdout.splitlines()
    assert change.startswith("pass → deny  preToolCall bash") and "git push -f" in change
    assert why == "    guard.py: git push -f is not allowed here"
    assert total == "2 events replayed, 1 would differ"
    (difference,) = json.loads(mm.ctl(*replay, "--json").stdout)["differences"]
    assert (difference["was"], difference["now"]) == ("pass", "deny")


def test_replay_leaves_out_scripts_unless_told(mm, model):
    model.say(call("bash", command="true"), "Done.")
    mm.run(mm.agent(yolo=True), "-p", "Work.", status=0)
    guards = mm.agent("guards", hooks={"preToolCall": [mm.hook("strict", {"action": "deny"})]})
    assert "Left out: strict" in mm.ctl("hook", "replay", guards, status=0).stdout
    assert "1 would differ" in mm.ctl("hook", "replay", guards, "--scripts", status=0).stdout


def test_a_long_replay_shows_a_bar_on_a_terminal(mm, model):
    model.say(call("bash", command="true"), call("bash", command="true"), "Done.")
    mm.run(mm.agent(yolo=True), "-p", "Work.", status=0)
    mm.agent("guards", hooks={"preToolCall": [mm.hook("slow", code="time.sleep(0.4)")]})
    options = {"env": mm.environment(), "cwd": mm.cwd, "encoding": "utf-8"}
    with pexpect.spawn("mmctl hook replay guards.yaml --scripts", **options) as terminal:
        shown = terminal.read()
    assert "━┄┄┄┄┄┄┄┄┄┄  50% replaying" in shown
    assert shown.endswith("\x1b[K2 events replayed, 0 would differ\r\n")
