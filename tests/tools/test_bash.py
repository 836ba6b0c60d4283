"""The `bash` tool, and what all tools do with their arguments."""

import json
import re
import shutil
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from mmd.tools.environment import is_secret_name
from tests.support import RpcError, call, wait_until
from tests.support.tool_user import ToolUser
from tests.support.waiting import processes_in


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
    assert "software engineer" in request.system
    assert len(request.system.encode()) < 2000
    assert len(json.dumps(request.body["tools"])) < 1500


def test_every_agent_with_bash_is_told_its_surroundings(mm, model):
    zone = "Pacific/Kiritimati"
    days = {datetime.now(ZoneInfo(zone)).date()}
    use = ToolUser(mm, model, mm.agent(systemPrompt="Be terse."), env={"TZ": zone})
    system = use.request().system
    days.add(datetime.now(ZoneInfo(zone)).date())
    assert system.startswith("Be terse.\n")
    assert all(fact in system for fact in (str(mm.cwd), "Linux", "`cd`"))
    assert any(str(day) in system for day in days)
    assert use.request().system == system
    reader = mm.agent(systemPrompt="Be terse.", tools=["read"])
    assert ToolUser(mm, model, reader).request().system == "Be terse."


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


SECRET_NAMES = """
    TOKEN DB_PASS GITHUB_PAT OPENAI_API_KEY_2 OP_SESSION_me BW_SESSION MYSQL_PWD SSHPASS KEY
    GITHUB_TOKEN_WORK TOKEN_GITLAB NGROK_AUTHTOKEN APIKEY api-key API_KEY2 SMTP_PASSWD
    GPG_PASSPHRASE COMPOSER_AUTH npm_config__authToken AZURE_CREDENTIALS SESSION_COOKIE
    OTEL_EXPORTER_OTLP_HEADERS OTEL_EXPORTER_OTLP_TRACES_HEADERS
"""
PLAIN_NAMES = """
    PATH PWD OLDPWD KEYBOARD MAX_TOKENS TOKENIZERS_PARALLELISM SSH_AUTH_SOCK GIT_ASKPASS
    GIT_CONFIG_KEY_0 GIT_AUTHOR_NAME XDG_SESSION_ID DBUS_SESSION_BUS_ADDRESS PASS_THROUGH
    PYTHON_KEYRING_BACKEND AWS_ACCESS_KEY_ID SSH_KEY_PATH TOKEN_FILE GOPATH XAUTHORITY
    GOOGLE_APPLICATION_CREDENTIALS OTEL_EXPORTER_OTLP_ENDPOINT CACHE_BYPASS
"""


def test_variables_are_secret_by_their_names():
    assert [name for name in SECRET_NAMES.split() if not is_secret_name(name)] == []
    assert [name for name in PLAIN_NAMES.split() if is_secret_name(name)] == []


def test_the_model_and_the_user_hear_once_of_a_variable_that_a_command_missed(mm, model):
    env = dict.fromkeys(["GH_TOKEN", "DB_PASS", "OTHER_KEY"], "sesame")
    use = ToolUser(mm, model, mm.agent(yolo=True), env=env)
    assert "passEnv" not in use("bash", command="false")
    assert re.search("DB_PASS.*passEnv", use("bash", command='echo "$DB_PASS"'))
    assert "passEnv" not in use("bash", command='echo "$DB_PASS"')
    mm.write("gh", "echo set GH_TOKEN first; exit 4")
    assert re.search("get GH_TOKEN, which.*passEnv", use("bash", command="sh gh"))
    assert re.search("OTHER_KEY.*passEnv", use("bash", command="echo 401 Unauthorized; false"))
    assert len(re.findall("(DB_PASS|GH_TOKEN|OTHER_KEY).*passEnv", use.notices)) == 3
    assert "sesame" not in model.requests[-1].text + use.notices


def test_a_command_does_not_find_its_own_text_among_the_processes(mm, use):
    loop = f"while pgrep -f 'build-{mm.root.name}'; do sleep 0.1; done; echo over"
    assert use("bash", command=loop, timeout=20).strip() == "over"


def test_a_timeout_that_looks_like_milliseconds_is_questioned(use):
    for timeout in (5000, 60_000, 120_000):
        assert "not milliseconds" in use("bash", command="echo ran", timeout=timeout)
    for timeout in (600, 7200, 60_001):
        assert use("bash", command="echo ran", timeout=timeout) == "ran\n"


def test_the_turn_ends_with_advice_when_the_folder_is_gone(mm, model):
    agent = mm.agent(yolo=True)
    folder = mm.root / "gone"
    for reply in (call("bash", command="cd / && ls"), call("write", path="a", content="x")):
        folder.mkdir()
        client = mm.connect(agent)
        session = client.call("session/new", cwd=str(folder), mcpServers=[])["sessionId"]
        shutil.rmtree(folder)
        model.say(reply)
        with pytest.raises(RpcError, match=f"{folder} no longer exists. Create or restore it"):
            client.prompt(session, "go")
        assert not folder.exists()
    assert len(model.requests) == 2
    folder.mkdir()
    model.say(call("bash", command="echo back"), "done")
    assert client.prompt(session, "go")["answer"] == "done"
    assert model.requests[-1].last == "back\n"


def test_output_is_shown_while_the_command_runs(mm, model, use):
    command = r"printf 'caf\303'; sleep 0.2; printf '\251'; until [ -e seen ]; do sleep 0.05; done"
    model.say(call("bash", command=command), "done")
    prompt = use.client.start_prompt(use.session, "go")
    while use.live_output != "café":
        use.client.receive()
    mm.write("seen", "")
    use.client.result(prompt)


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
    use = ToolUser(mm, model, mm.agent(yolo=True, sandbox=False, passEnv=["PASSED_URL"]), env=env)
    seen = use("bash", command=f"printenv {' '.join(env)}").splitlines()
    assert seen == [*kept.values(), *(left for _, left in changed.values())]


def test_no_startup_file_is_read_under_ssh(mm, model):
    mm.write(Path(mm.env["HOME"], ".bashrc"), "echo from bashrc")
    use = ToolUser(mm, model, mm.agent(yolo=True), env={"SSH_CLIENT": "here"})
    assert use("bash", command="echo hi").strip() == "hi"


def is_sleeping(mm):
    return "sleep\x00300\x00" in processes_in(mm.cwd)


def test_a_background_job_lives_until_the_session_closes(mm, use):
    use("bash", command="sleep 300 &")
    use("bash", command="true")
    wait_until(lambda: is_sleeping(mm))
    use.client.call("session/close", sessionId=use.session)
    wait_until(lambda: not is_sleeping(mm))


def test_reading_stdin_or_the_terminal_fails_at_once(use):
    assert "status 1" in use("bash", command="read line")
    assert "status 1" in use("bash", command="cat /dev/tty")


def test_a_timeout_kills_a_stubborn_command_and_keeps_its_output(mm, use):
    result = use("bash", command="trap '' TERM; echo started; sleep 300", timeout="2.5")
    assert result.startswith("started")
    assert "timed out after 2.5 s" in result
    wait_until(lambda: not is_sleeping(mm))


def test_long_output_keeps_whole_lines_of_its_head_and_tail(use):
    result = use("bash", command="seq 100000 199999")
    lines = result.splitlines()
    assert 29_000 < len(result) <= 30_000
    assert use.live_output.startswith("".join(f"{n}\n" for n in range(100_000, 170_000)))
    assert use.live_output.endswith("199999\n")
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
    assert len(use.live_output) < 50 << 20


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
