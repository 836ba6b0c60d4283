"""The `bash` tool, and what all tools do with their arguments."""

import json
import re
from pathlib import Path

import pytest

from tests.support import is_running, wait_until
from tests.support.tool_user import ToolUser


@pytest.fixture
def use(mm, model):
    return ToolUser(mm, model, mm.agent(yolo=True))


def test_the_model_gets_both_outputs_and_a_failing_status(mm, use):
    assert use("bash", command="pwd").strip() == str(mm.cwd)
    result = use("bash", command="echo out; echo err >&2; exit 3")
    assert "out\nerr" in result
    assert "status 3" in result
    assert "command not found" in use("bash", command="--version")


def test_the_default_prompt_and_tools_are_short(use):
    request = use.request()
    assert list(request.tools) == ["bash", "read", "write", "edit"]
    assert len(request.system) + len(json.dumps(request.body["tools"])) < 2500


def test_secrets_are_left_out_unless_passed(mm, model):
    secrets = ["A_KEY", "b_token", "MY_SECRET_X", "PGPASSWORD", "MODEL_AUTH"]
    env = dict.fromkeys(secrets, "hidden") | {"GH_TOKEN": "passed", "KEYBOARD": "plain"}
    choice = {
        "provider": "openai",
        "name": "agent",
        "baseUrl": model.url,
        "apiKeyEnv": "MODEL_AUTH",
    }
    use = ToolUser(mm, model, mm.agent(yolo=True, model=choice, passEnv=["GH_*"]), env=env)
    result = use("bash", command="env")
    assert "hidden" not in result
    assert "GH_TOKEN=passed" in result
    assert "KEYBOARD=plain" in result


def test_an_address_loses_its_password_unless_passed_or_a_proxy(mm, model):
    kept = {
        "PASSED_URL": "postgres://app:word@db/shop",
        "https_proxy": "http://me:word@proxy:3128",
        "JDBC_URL": "jdbc:sqlserver://db:1433;user=me@corp",
        "SETTINGS": '{"url":"http://db:80","owner":"me@corp"}',
        "REMOTE": "ssh://git@forge:22/me@corp",
    }
    changed = {
        "DATABASE_URL": ("postgres://app:p@ss:1@db:5432/shop", "postgres://app@db:5432/shop"),
        "BROKERS": ("redis://:one@a amqp://me@corp:two@b", "redis://@a amqp://me@corp@b"),
    }
    env = kept | {name: given for name, (given, _) in changed.items()}
    use = ToolUser(mm, model, mm.agent(yolo=True, passEnv=["PASSED_URL"]), env=env)
    seen = use("bash", command=f"printenv {' '.join(env)}").splitlines()
    assert seen == [*kept.values(), *(left for _, left in changed.values())]


def test_no_startup_file_is_read_under_ssh(mm, model):
    mm.write(Path(mm.env["HOME"], ".bashrc"), "echo from bashrc")
    use = ToolUser(mm, model, mm.agent(yolo=True), env={"SSH_CLIENT": "here"})
    assert use("bash", command="echo hi").strip() == "hi"


def test_a_background_job_lives_until_the_session_closes(use):
    pid = int(use("bash", command="sleep 300 & echo $!"))
    use("bash", command="true")
    assert is_running(pid)
    use.client.call("session/close", sessionId=use.session)
    wait_until(lambda: not is_running(pid))


def test_reading_stdin_or_the_terminal_fails_at_once(use):
    assert "status 1" in use("bash", command="read line")
    assert "status 1" in use("bash", command="cat /dev/tty")


def test_a_timeout_kills_a_stubborn_command_and_keeps_its_output(use):
    result = use("bash", command="trap '' TERM; echo pid $$; sleep 300", timeout="2.5")
    assert "timed out after 2.5 s" in result
    wait_until(lambda: not is_running(re.search(r"pid (\d+)", result)[1]))


def test_long_output_keeps_whole_lines_of_its_head_and_tail(use):
    result = use("bash", command="seq 100000 199999")
    lines = result.splitlines()
    assert 29_000 < len(result) <= 30_000
    assert (lines[0], lines[-1]) == ("100000", "199999")
    assert [line for line in lines if len(line) != 6] == [
        "[the middle of 700,000 bytes of output is left out]"
    ]


def test_one_long_line_is_not_cut_inside_a_word(use):
    result = use("bash", command="printf 'sk-0123456789abcdef %.0s' {1..5000}")
    assert set(re.sub(r"\[.*\]", "", result).split()) == {"sk-0123456789abcdef"}


def test_the_limit_counts_characters(use):
    assert use("bash", command="printf '😀%.0s' {1..30000}") == "😀" * 30_000


def test_a_gigabyte_of_output_takes_little_memory(mm, use):
    assert "1,073,741,824 bytes" in use("bash", command="head -c 1G /dev/zero")
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{mm.pid}/status").read_text())
    assert int(peak[1]) < 200_000


def test_binary_output_is_text_for_the_model(use):
    assert use("bash", command=r"printf 'a\0b\377c'") == "a␀b\ufffdc"


def test_a_command_too_long_for_an_argument_runs_the_same(use):
    command = f"cat; wc -c <<'END'\n{'x' * 300_000}\nEND\nexit 4"
    result = use("bash", command=command)
    assert "300001" in result
    assert "status 4" in result


def test_bad_arguments_run_nothing_and_say_what_is_expected(mm, use):
    touch = "touch ran"
    assert "`command` is missing" in use("bash", cmd=touch)
    assert "command, timeout (optional)" in use("bash", command=touch, cwd="elsewhere")
    assert "`command`" in use("bash", command=["touch", "ran"])
    assert "`timeout`" in use("bash", command=touch, timeout="soon")
    assert "`timeout`" in use("bash", command=touch, timeout="nan")
    assert "NUL" in use("bash", command=touch + "\0")
    assert not (mm.cwd / "ran").exists()
    use("bash", command=touch, timeout=None)
    assert (mm.cwd / "ran").exists()


def test_a_flag_in_quotes_is_refused_since_a_hook_would_misread_it(mm, model):
    use = ToolUser(mm, model, mm.agent(yolo=True, mmConfigs={"x": {"path": mm.agent("x")}}))
    assert "true or false" in use("ask_agent", agent="x", prompt="hi", with_context="true")
    assert not model.requests_to("x")
