"""The demos do what their READMEs say."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, call, calls
from tests.support.docs import examples
from tests.support.peers import ask
from tests.support.user import has_sandbox

DEMOS = ROOT / "demos"
FILES = sorted(str(path.relative_to(DEMOS)) for path in DEMOS.glob("*/*.yaml"))
GUARDED = sorted(
    str(path.relative_to(DEMOS))
    for path in DEMOS.glob("*/*.yaml")
    if path.name != "guards.yaml"  # hooks alone, which their agent.yaml proves
    and {"hooks:", "include:"} & {line.split(" ")[0] for line in path.read_text().splitlines()}
)
KEY = "sk-FAKE0000"

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")


@pytest.fixture(autouse=True)
def copy_of_the_demos(mm):
    litter = shutil.ignore_patterns(".mm", "*.jsonl", "no_force_push.wasm")
    shutil.copytree(DEMOS, mm.cwd / "demos", ignore=litter)
    mm.use_scripted_default()


def run_readme(mm, demo, number=0):
    script = examples(DEMOS / demo / "README.md", "sh")[number]
    return mm.command("sh", "-ec", script, stderr=subprocess.STDOUT, status=0).stdout


def log(mm, path):
    return list(map(json.loads, mm.read(path).splitlines()))


def test_every_file_is_valid(mm):
    mm.ctl("check", *FILES, cwd=mm.cwd / "demos", status=0)


@needs_node
@pytest.mark.parametrize(
    "file", [file for file in GUARDED if not file.startswith(("hooks", "wasm"))]
)
def test_the_other_guarded_agents_pass_their_cases(mm, file):
    mm.ctl("hook", "test", f"demos/{file}", status=0)


@pytest.mark.parametrize(("demo", "kind"), [("hooks", "py"), ("wasm-hooks", "wasm")])
def test_the_three_guards(mm, model, demo, kind):
    model.say(call("bash", command="git push --force"), "I could not.")
    shown = run_readme(mm, demo)
    assert " passed, 0 failed" in shown and f"bash_guard.{kind} → deny" in shown

    mm.cwd /= f"demos/{demo}"
    model.say(call("bash", command=f"echo {KEY}"), "Done.")
    mm.run("agent.yaml", "--yolo", "-p", "Show it.", status=0)
    assert model.requests[-1].last.strip() == "[masked]"
    events = [line["event"] for line in log(mm, "logs/hooks-audit.jsonl")]
    assert events == ["preToolCall", "preToolCall", "postToolCall"]
    assert KEY not in mm.read("logs/hooks-audit.jsonl")


def test_without_a_logs_folder_the_other_two_modules_still_work(mm, model):
    model.say(
        call("bash", command="npm publish --help"), call("bash", command=f"echo {KEY}"), "Ok."
    )
    agent = mm.agent(yolo=True, include=["demos/wasm-hooks/guards.yaml"])
    assert "needs the folder logs" in mm.run(agent, "-p", "Go.", status=0).stderr
    refused, masked = model.requests[-1].contents("tool")
    assert "bash_guard.wasm" in refused and masked.strip() == "[masked]"


@pytest.mark.timeout(600)
def test_the_modules_match_their_source():
    pytest.importorskip("ziglang")
    check = [sys.executable, DEMOS / "wasm-hooks/build.py", "--check"]
    done = subprocess.run(check, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.timeout(600)
def test_the_go_guard(mm, model):
    mm.allow_go()
    mm.cwd /= "demos/wasm-hooks"
    run_readme(mm, "wasm-hooks", -1)
    agent = mm.write("go.yaml", examples(DEMOS / "wasm-hooks/README.md", "yaml")[0])
    model.say(call("bash", command="git push -f"), call("bash", command="echo ok"), "Done.")
    mm.run(agent, "--yolo", "-p", "Go.", status=0)
    refused, passed = model.requests[-1].contents("tool")
    assert (
        "refused by the preToolCall hook no_force_push.wasm" in refused and passed.strip() == "ok"
    )


@needs_node
def test_relays_are_briefed_masked_and_logged(mm, model):
    model.say(
        ask("expert", "TCP?"), "It backs off.", "The expert says it backs off.", "A made-up one."
    )
    assert " passed, 0 failed" in run_readme(mm, "hooks-ask")
    assert "Give the facts alone." in model.requests[1].text
    assert "What kind of key is [masked]?" in model.requests[3].text
    lines = log(mm, "demos/hooks-ask/.mm/ask-audit.jsonl")
    assert [line["via"] for line in lines] == ["tool", "cli"]
    assert KEY not in model.requests[3].text + str(lines)


@needs_node
def test_the_budget_lets_two_relays_go_for_each_question(mm, model):
    model.always("Yes.")
    client = mm.connect(str(mm.cwd / "demos/hooks-ask/agent.yaml"))
    session = client.new_session()
    for _ in range(2):
        model.say(
            calls(*(ask("expert", f"Part {number}?", with_context=True) for number in range(3)))
        )
        client.prompt(session, f"My key is {KEY}.")
        *answered, refused = model.requests[-1].contents("tool")[-3:]
        assert answered == ["Yes.", "Yes."] and "budget of 2 relays" in refused
        assert client.prompt(session, "/ask-expert More?")["answer"] == "Yes."
    to_the_expert = [sent.text for sent in model.requests if "technical expert" in sent.system]
    assert len(to_the_expert) == 6 and KEY not in str(to_the_expert)
    client.call("session/close", sessionId=session)
    assert [path.name for path in (mm.cwd / ".mm").iterdir()] == ["ask-audit.jsonl"]


@needs_node
def test_the_audit_hook_answers_for_a_missing_expert(mm):
    (mm.cwd / "demos/hooks-ask/agent.expert.yaml").unlink()
    done = mm.run("demos/hooks-ask/agent.yaml", "--ask", "expert", "Why?", status=0)
    assert done.stdout == "No answer from expert. Try again later.\n"
    assert "agent.expert.yaml" in log(mm, ".mm/ask-audit.jsonl")[0]["error"]


def scripted_tour(mm, model, *last_step):
    for file in (mm.cwd / "demos/tour").glob("*.yaml"):
        file.write_text(file.read_text().replace("model: local\n", ""))
    model.say("No.", "It backs off.", *last_step)
    return mm.command("demos/tour/tour.sh", stderr=subprocess.STDOUT, status=0).stdout


@pytest.mark.sandbox
def test_the_tour_passes_if_the_model_asks_to_leave_the_sandbox(mm, model):
    work = call("bash", command="sort fruit.txt > sorted.txt")
    tries = [call("bash", command="cat ../secret.txt", outside=flag) for flag in (False, True)]
    assert "nobody is there" in scripted_tour(mm, model, work, "Done.", *tries, "I cannot.")
    assert "dummy-secret" not in model.requests[-1].text


@pytest.mark.parametrize("setting", ["on", "off"])
def test_without_a_sandbox_the_tour_leaves_its_last_step_out(mm, model, setting):
    mm.break_bubblewrap()
    mm.env["MM_SANDBOX"] = setting
    cause = scripted_tour(mm, model).partition("This step is left out")[2]
    assert ("MM_SANDBOX=off" if setting == "off" else "namespace") in cause
    assert len(model.requests) == 2


@pytest.mark.real_model
@pytest.mark.timeout(1200)  # the first run fetches the model
def test_the_tour_on_the_embedded_model(mm):
    tour = mm.spawn("demos/tour/tour.sh", stderr=subprocess.STDOUT)
    shown, _ = tour.communicate()
    print(shown)
    assert tour.returncode == 0
    assert "preToolCall bash · bash_guard.wasm → deny" in shown
    assert "preAsk expert · secret_filter.wasm → pass" in shown
    assert "postAsk expert · audit_log.wasm → pass" in shown
    if has_sandbox():
        assert "$ cat sorted.txt\napple\nfig\npear\n" in shown
        assert "secret.txt is outside what commands can see" in shown
        assert shown.count("dummy-secret") == 1  # from the script's own `cat`
