"""The two French guides, followed with their own code: every step and every variant.

The steps of the wasm guide and its folders are in `test_wasm_go.py`.
"""

import json
import re
import shutil

import pytest

from tests.support import call, calls, http_error, shared
from tests.support.docs import DOCS, blocks, broken_links, examples
from tests.support.peers import ask
from tests.support.wasm_modules import COPY_INPUT, PASS, replying
from tests.support.window import PROMPT

RELAYS, WASM = shared("guides/relay-hooks.fr.md"), shared("guides/wasm-hooks.fr.md")
UNAVAILABLE = "The expert agent is unavailable."


def audit(mm):
    return list(map(json.loads, mm.read(".mm/ask-audit.jsonl").splitlines()))


def write_expert(mm, **keys):
    mm.write("agent.expert.yaml", mm.read(mm.agent("expert", **keys)))


@pytest.fixture
def guide(mm):
    """Steps 2 and 4 of the relay guide. Returns a way to add hooks to what they declare."""
    if not shutil.which("node"):
        pytest.skip("Node.js is not installed")
    mm.use_scripted_default()
    for block in blocks(RELAYS):
        if block.file:
            mm.write(block.file, block.text)
    [declared] = examples(RELAYS, "yaml")
    mm.write("agent.yaml", declared)
    write_expert(mm)

    def add(**hooks):
        mm.write("more.yaml", json.dumps({"hooks": hooks}))
        mm.write("agent.yaml", f"include: [more.yaml]\n{declared}")

    return add


@pytest.mark.parametrize("page", [RELAYS, WASM], ids=lambda page: page.name)
def test_their_links_resolve_from_among_the_how_to_pages(page):
    assert broken_links(page.read_text(), DOCS / "how-to" / page.name) == []
    for demo in re.findall(r"`(demos/[\w-]+)/?`", page.read_text()):
        assert (DOCS.parent / demo / "README.md").exists()


def test_the_hook_runs_without_mm(mm, guide):
    [shown] = examples(RELAYS, "")
    assert mm.command("bash", "-c", examples(RELAYS, "bash")[0], status=0).stdout == shown


def test_the_banner_an_approved_relay_and_the_command(mm, model, guide, window):
    model.say(ask("expert", "What is an inode?"), "Passed on.")
    model.say("A file's record.", "A name for one.", to="expert")
    program, *arguments = examples(RELAYS, "bash")[1].split()
    [banner] = re.findall(r"`(hooks: .*?)`", RELAYS.read_text())
    shown = window(*arguments, program=program)
    shown.see(f"\n{banner}\n\n{PROMPT}")

    shown.ask("What is an inode?")
    shown.answer("y")
    shown.see("Passed on.")
    shown.ask("/ask-expert What is a link?")
    shown.see("A name for one.")
    first, second = mm.read(".mm/ask-audit.jsonl").splitlines()
    assert '"via":"tool"' in first and '"via":"command"' in second
    by_tool, by_command = (request.text for request in model.requests_to("expert"))
    assert "At most 120 words." in by_tool and "No greetings" in by_tool
    assert "At most 120 words." in by_command and "No greetings" not in by_command


def test_a_failure_becomes_an_instruction_for_the_calling_model(mm, model, guide):
    model.say(ask("expert", "Why?"), "It is away.")
    model.say(http_error(400, "down"), to="expert")
    mm.run("agent.yaml", "--yolo", "-p", "Why?", status=0)
    assert model.requests[-1].last.startswith(UNAVAILABLE)
    [line] = audit(mm)
    assert "down" in line["error"] and line["durationMs"] >= 0


def test_the_matcher_picks_the_callee_and_a_note_reaches_the_caller(mm, model, guide):
    guide(postAsk=[mm.hook("note", {"context": "Too short."})])
    other = f"mmConfigs:\n  other: {{path: {mm.agent('other')}}}\n"
    mm.write("agent.yaml", mm.read("agent.yaml").replace("mmConfigs:\n", other))
    model.say(call("ask_agent", agent="other", prompt="Why?"), "Done.")
    model.say("Because.", to="other")
    mm.run("agent.yaml", "--yolo", "-p", "Why?", status=0)
    assert "120 words" not in model.requests_to("other")[0].text
    assert model.requests[-1].last.split() == ["Because.", "Too", "short."]
    assert [line["agent"] for line in audit(mm)] == ["other"]


def test_a_budget_for_each_question(mm, model, guide):
    code = """
        if event["event"] == "preGeneration":
            open("count", "w").close()
        elif event["ask"]["via"] == "tool":
            with open("count", "a") as count: count.write("x")
            if os.path.getsize("count") > 2: reply = {"action": "deny", "reason": "spent"}
    """
    budget = mm.hook("budget", code=code)
    guide(preGeneration=[budget], preAsk=[budget])
    model.always("Yes.", to="expert")
    client = mm.connect(str(mm.cwd / "agent.yaml"), yolo=True)
    session = client.new_session()
    for _ in range(2):
        model.say(calls(*(ask("expert", f"Part {number}?") for number in range(4))), "Done.")
        client.prompt(session, "Go.")
        assert ["spent" in text for text in model.requests[-1].contents("tool")[-4:]] == [
            0,
            0,
            1,
            1,
        ]
        assert client.prompt(session, "/ask-expert More?")["answer"] == "Yes."
    assert [line["via"] for line in audit(mm)] == ["tool", "tool", "command"] * 2


@pytest.mark.parametrize("transcript", ["event['ask']['transcript']", "''"])
def test_masking_secrets(mm, model, guide, transcript):
    code = f"""
        texts = {{"prompt": event["ask"]["prompt"], "transcript": {transcript}}}
        reply = {{key: text.replace("hunter2", "***") for key, text in texts.items()}}
    """
    guide(preAsk=[mm.hook("mask", code=code)])
    model.say(ask("expert", "Is hunter2 good?", with_context=True), "Done.")
    model.say("No.", to="expert")
    mm.run("agent.yaml", "--yolo", "-p", "Mine is hunter2.", status=0)
    [sent] = model.requests_to("expert")
    assert "Is *** good?" in sent.text
    assert "hunter2" not in sent.text + mm.read(".mm/ask-audit.jsonl")
    assert ("Mine is ***." in sent.text) == (transcript != "''")


def test_a_safeguard_that_cannot_run_refuses_the_relay(mm, model, guide):
    guide(preAsk=[{"command": "./missing.sh", "onError": "fail"}])
    assert "missing.sh" in mm.run("agent.yaml", "--ask", "expert", "Why?", status=3).stderr
    assert model.requests == []


@pytest.mark.parametrize(("choice", "asked"), [("once", ["Why?"]), ("no", [])])
def test_pre_ask_waits_for_the_approval(mm, model, guide, choice, asked):
    guide(preAsk=[mm.hook("spy")])
    model.say(ask("expert", "Why?"), "Done.")
    model.always("Because.", to="expert")
    client, seen_by_then = mm.connect(str(mm.cwd / "agent.yaml")), []

    def choose(method, params):
        seen_by_then.append(mm.hook_inputs("spy"))
        return {"outcome": {"outcome": "selected", "optionId": choice}}

    client.on_request = choose
    client.prompt(client.new_session(), "Go.")
    assert seen_by_then == [[]]
    assert [event["ask"]["prompt"] for event in mm.hook_inputs("spy")] == asked


@pytest.mark.parametrize("file", ["agent.yaml", ""])
def test_a_skills_script_reads_the_replacement(mm, model, guide, file):
    mm.write("skill.sh", f'mm {file} --ask expert "Why?" > answer')
    model.say(call("bash", command="sh skill.sh"), "Done.")
    model.say(http_error(400), to="expert")
    mm.run("agent.yaml", "--yolo", "-p", "Use the skill.", status=0)
    assert mm.read("answer").startswith(UNAVAILABLE)
    assert [line["via"] for line in audit(mm)] == ["cli"]


def test_the_callees_own_hooks_see_that_it_was_asked(mm, model, guide):
    write_expert(mm, hooks={"preGeneration": [mm.hook("own")]})
    model.always("Because.", to="expert")
    mm.run("agent.yaml", "--ask", "expert", "Why?", status=0)
    mm.run("agent.expert.yaml", "-p", "Why?", status=0)
    assert [event.get("asked") for event in mm.hook_inputs("own")] == [{"depth": 1}, None]


def declare_module(mm, code, more=""):
    """Step 3 of the wasm guide, with more keys for the hook, in a folder of its own."""
    mm.use_scripted_default()
    mm.write("agents/hooks/no_force_push.wasm", code)
    return mm.write("agents/agent.yaml", f"{examples(WASM, 'yaml')[0]}      {more}\n")


def test_a_module_is_found_from_its_file_and_its_folder_from_the_directory(mm, model):
    agent = declare_module(mm, COPY_INPUT, "write: [logs]")
    model.say(*[call("bash", command="true"), "Done."] * 2)
    assert "needs the folder logs" in mm.run(agent, "--yolo", "-p", "Go.", status=0).stderr
    (mm.cwd / "logs").mkdir()
    mm.run(agent, "--yolo", "-p", "Go.", status=0)
    assert '"event":"preToolCall"' in mm.read("logs/input")


def test_a_module_cannot_have_the_whole_directory(mm):
    agent = declare_module(mm, PASS, "read: [.]")
    assert "use a command hook" in mm.run(agent, "-p", "Go.", status=2).stderr


def test_one_module_serves_several_events_and_is_compiled_once(mm, model):
    hook = {"wasm": mm.write("note.wasm", replying(context="Noted."))}
    events = ("preGeneration", "preToolCall", "postToolCall")
    agent = mm.agent(yolo=True, displayHooks=True, hooks={event: [hook] for event in events})
    for _ in range(2):
        model.say(call("bash", command="true"), "Done.")
        assert mm.run(agent, "-p", "Go.", status=0).stderr.count("note.wasm → context") == 3
    assert mm.log().count("wasm compiled") == 1
