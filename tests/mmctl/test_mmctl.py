"""`mmctl`: its command line, and the commands for the daemon and for agent files."""

import json
import os
import signal

import pexpect
import pytest

from mmclient import contract
from tests.support import Held, is_running, wait_until


def data(mm, *arguments, status=0, **options):
    return json.loads(mm.ctl(*arguments, "--json", status=status, **options).stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["stats"], "did you mean status?"),
        (["hook", "tset"], "did you mean test?"),
        (["check"], "FILE"),
        (["status", "--jsno"], "--jsno"),
        (["rm"], "--older-than"),
        (["rm", "some-id", "--older-than", "1d"], "--older-than"),
        (["rm", "--older-than", "30"], "not an age"),
        (["sessions", "--limit", "0"], "not a number"),
        (["logs", "--follow", "--json"], "don't go together"),
        (["hook", "new", "../up"], "cannot name a hook"),
        (["hook", "new", "json"], "Python's own module"),
        (["\x1b[2J"], "\\x1b[2J"),
    ],
)
def test_bad_usage_gets_one_line_and_starts_nothing(mm, arguments, message):
    (line,) = mm.ctl(*arguments, status=2).stderr.splitlines()
    assert message in line
    assert not mm.pid


def test_start_status_and_stop(mm):
    assert mm.ctl("status", status=1).stdout == "mmd is not running\n"
    absent = {"pid": None, "version": None, "socket": str(mm.socket), "privateDaemons": []}
    assert data(mm, "status", status=1) == absent
    mm.ctl("stop", status=0)
    assert not list(mm.home.iterdir())

    started = mm.ctl("start", status=0).stdout
    state = data(mm, "status")
    assert (state["version"], state["socket"]) == (contract.VERSION, str(mm.socket))
    assert f"pid {state['pid']}" in started == mm.ctl("start", status=0).stdout

    mm.ctl("stop", status=0)
    assert not is_running(state["pid"])
    mm.ctl("status", status=1)


@pytest.mark.sandbox
def test_inside_a_sandbox_the_daemon_is_not_said_to_be_gone(mm):
    for command in ("status", "stop"):
        done = mm.ctl("sandbox", mm.agent(), "--", "mmctl", command, status=2)
        assert "cannot manage the daemon" in done.stdout + done.stderr
    assert mm.pid


def test_stop_never_signals_the_stranger_that_a_pid_file_names(mm):
    stranger = mm.spawn("sleep", "100")
    mm.ctl("start", status=0)
    pid, file = mm.pid, mm.home / "mmd.sock.pid"
    file.write_text(str(stranger.pid))
    done = mm.ctl("stop")
    file.write_text(str(pid))
    assert (done.returncode, stranger.poll()) == (1, None)


def test_status_shows_what_is_warm_and_what_is_running(mm, model):
    model.say(held := Held())
    mm.spawn("mm", mm.agent(), "-p", "Think.")
    wait_until(held.arrived.is_set)
    (session,) = data(mm, "status")["sessions"]
    lines = [line.split() for line in mm.ctl("status", status=0).stdout.splitlines()]
    assert ["agent", "files", "agent.yaml"] in lines
    assert [session["sessionId"], "running", "agent", str(mm.cwd)] in lines


def test_logs_are_followed_until_ctrl_c(mm):
    log = mm.write(mm.home / "state/mmd.log", b"first\nbell \x07 \xff\n")
    assert data(mm, "logs")["lines"] == ["first", "bell \\x07 \ufffd"]
    reader = mm.spawn("mmctl", "logs", "--lines", "1", "--follow")
    assert reader.stdout.readline().startswith("bell")
    with log.open("a") as file:
        file.write("more\n")
    assert reader.stdout.readline() == "more\n"
    log.replace(f"{log}.1")
    log.write_text("fresh\n")
    assert reader.stdout.readline() == "fresh\n"
    reader.send_signal(signal.SIGINT)
    assert (reader.communicate(), reader.returncode) == (("", ""), 130)


@pytest.mark.parametrize("arguments", [["--help"], ["hook", "new", "--help"], ["schema"]])
def test_a_closed_pipe_ends_it_quietly(mm, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as closed:
        assert mm.ctl(*arguments, stdout=closed).stderr == ""


def test_schema_describes_agent_files(mm):
    assert "mmConfigs" in json.dumps(data(mm, "schema"))


def test_check_prints_the_chain_of_each_agent_and_where_it_came_from(mm):
    mm.write("team.yaml", "hooks:\n  preToolCall:\n    - {name: shared, command: 'true'}\n")
    mm.agent("expert", hooks={"preToolCall": [mm.hook("own", matcher="^bash$")]})
    callees = {"expert": {"path": "expert.yaml"}, "far": {"command": "ssh box mm --acp"}}
    mm.agent("front", include=["team.yaml"], mmConfigs=callees)
    text = mm.ctl("check", "front.yaml", env={"LANG": "C"}, status=0).stdout
    front, expert, far, verdict = text.split("\n\n")
    assert "preToolCall (all) shared script team.yaml:3" in " ".join(front.split())
    assert expert.startswith("front › expert  expert.yaml")
    own, shared = expert.splitlines()[-2:]
    assert own.split()[:3] == ["preToolCall", "^bash$", "own"]
    assert shared.endswith("inherited from front")
    assert "ssh box mm --acp" in far and "hooks" in far
    assert verdict == "front.yaml is valid\n"


def test_check_reports_every_bad_file_and_callee(mm):
    mm.write("typo.yaml", "tols: []\n")
    mm.agent("front", mmConfigs={"expert": {"path": "typo.yaml"}})
    files = ["typo.yaml", "absent.yaml", "front.yaml", mm.agent()]
    done = mm.ctl("check", *files, status=2)
    assert "typo.yaml:1" in done.stderr and "absent.yaml" in done.stderr
    assert "typo.yaml:1" in done.stdout and "agent.yaml is valid" in done.stdout
    report = data(mm, "check", *files, status=2)
    assert [file["ok"] for file in report["files"]] == [False, False, False, True]
    mm.ctl("check", "front.yaml", status=2)


def offer_ollama_models(model):
    model.pages["/api/tags"] = {"models": [{"name": "first:8b"}, {"name": "second:8b"}]}


def default_model(mm):
    return data(mm, "check", mm.home / "config/agent.yaml")["files"][0]["agents"][0]["model"]


def test_init_without_a_terminal_takes_the_first_offer_once(mm, model):
    offer_ollama_models(model)
    done = mm.ctl("init", env={"ANTHROPIC_API_KEY": "hunter2"}, status=0)
    assert "ollama/second:8b" in done.stderr and "ANTHROPIC_API_KEY" in done.stderr
    chosen = default_model(mm)
    assert done.stderr.splitlines()[1].split()[:2] == ["1", chosen]
    assert "--model MODEL" in mm.ctl("init", status=1).stderr
    assert default_model(mm) == chosen
    assert "\nallow:" not in mm.read(mm.home / "config/agent.yaml")


def test_init_asks_on_a_terminal(mm, model):
    offer_ollama_models(model)
    options = {"env": mm.environment(), "cwd": mm.cwd, "encoding": "utf-8"}
    with pexpect.spawn("mmctl init", **options) as terminal:
        terminal.expect(r"(\d)  ollama/second:8b")
        for answer in ("99", terminal.match[1]):
            terminal.expect("Which one")
            terminal.sendline(answer)
        terminal.expect("unasked inside the sandbox")
        terminal.sendline("y")
        terminal.expect("Wrote")
    assert default_model(mm) == "ollama/second:8b"
    lines = mm.read(mm.home / "config/agent.yaml").splitlines()
    assert "allow: [bash, edit, write]" in lines
    assert 'include: ["mm:careful", "mm:secrets"]' in lines


def test_init_changes_the_model_of_a_default_and_nothing_else(mm):
    cases = {
        "# mine\nmodel: local\nname: me\n": '# mine\nmodel: "openai/new"\nname: me\n',
        "\ufeffmodel: local\r\nname: me": '\ufeffmodel: "openai/new"\r\nname: me',
        "name: me": 'name: me\nmodel: "openai/new"\n',
        "model:\n  provider: openai\n\n  name: old\n# mine\nname: me\n": (
            'model: "openai/new"\n# model:\n#   provider: openai\n# \n#   name: old\n'
            "# mine\nname: me\n"
        ),
    }
    dotfile = mm.write("dotfiles/agent.yaml", "")
    dotfile.chmod(0o600)
    (mm.home / "config").mkdir()
    (mm.home / "config/agent.yaml").symlink_to(dotfile)
    for before, after in cases.items():
        dotfile.write_bytes(before.encode())
        mm.ctl("init", "--model", "opnai/new", status=2)
        assert dotfile.read_bytes() == before.encode()
        mm.ctl("init", "--model", "openai/new", status=0)
        assert dotfile.read_bytes() == after.encode()
    assert (dotfile.stat().st_mode & 0o777, os.listdir(dotfile.parent)) == (0o600, ["agent.yaml"])


def test_init_adds_no_rules_over_the_users_own(mm):
    file = mm.write(mm.home / "config/agent.yaml", "model: local\nallow: [edit]\n")
    assert "its own `allow`" in mm.ctl("init", "--unasked", status=1).stderr
    file.write_text("model: local\n")
    for _ in range(2):
        mm.ctl("init", "--unasked", status=0)
        assert file.read_text().count("allow: [bash, edit, write]") == 1


def test_init_says_at_once_that_a_key_is_not_set(mm):
    done = mm.ctl("init", "--model", "anthropic/some", env={"ANTHROPIC_BASE_URL": None}, status=2)
    assert "ANTHROPIC_API_KEY" in done.stderr
    assert not (mm.home / "config/agent.yaml").exists()


def test_init_saves_a_model_only_if_it_is_valid(mm, model):
    assert "Nothing was saved" in mm.ctl("init", "--model", "opnai/mine", status=2).stderr
    assert data(mm, "init", "--model", "openai/mine")["model"] == "openai/mine"
    model.say("Hello.", to="mine")
    assert mm.run("-p", "Hi.", stdin="", status=0).stdout == "Hello.\n"


def test_json_may_come_before_the_command(mm):
    assert json.loads(mm.ctl("--json", "status", status=1).stdout)["pid"] is None


def test_a_callee_that_did_not_load_is_not_called_warm(mm, model):
    model.say("Hello.")
    mm.run(mm.agent(mmConfigs={"gone": {"path": "gone.yaml"}}), "-p", "hi", status=0)
    (warm,) = json.loads(mm.ctl("status", "--json").stdout)["warm"]["agentFiles"]
    assert warm.endswith("agent.yaml")
