"""`mmctl sandbox`."""

import json
import signal

import pytest

from tests.sandbox.working import home
from tests.support import wait_until
from tests.support.waiting import processes_in


def test_it_prints_the_bounds(mm):
    library = mm.write(mm.root / "library/file", "").parent
    mm.write(".env", "KEY=dummy")
    agent = mm.agent(sandbox={"write": ["../library"], "network": ["example.org"]})
    bounds = json.loads(mm.ctl("sandbox", agent, "--json", status=0).stdout)["bounds"]
    assert bounds["write"] == [str(mm.cwd), str(library)]
    assert bounds["network"] == ["example.org"]
    assert bounds["protected"] == [agent]
    assert bounds["hidden"] == [str(mm.cwd / ".env")]
    assert f"project:   {mm.cwd}\n" in mm.ctl("sandbox", agent, status=0).stdout


def test_it_runs_a_command_with_its_outputs_and_status(mm):
    done = mm.ctl("sandbox", "--", "sh", "-c", 'echo "$0"; echo err >&2; exit 7', "a $b", status=7)
    assert (done.stdout, done.stderr) == ("a $b\n", "err\n")
    mm.ctl("sandbox", "--", "sh", "-c", "kill -9 $$", status=137)
    mm.ctl("sandbox", "--", "no-such-program", status=127)


def test_a_large_binary_output_arrives_whole(mm):
    data = bytes(range(256)) * 20_000
    mm.write("data", data)
    assert mm.ctl("sandbox", "--", "cat", "data", encoding=None, status=0).stdout == data


def test_it_names_the_key_for_what_it_stopped(mm):
    mm.write(".env", "KEY=dummy")
    assert 'read: [".env"]' in mm.ctl("sandbox", "--", "cat", ".env", status=1).stderr
    agent = mm.agent(sandbox={"read": [".env"]})
    assert mm.ctl("sandbox", agent, "--", "cat", ".env", status=0).stdout == "KEY=dummy"


def test_a_job_in_the_background_ends_with_it(mm):
    mm.ctl("sandbox", "--", "sh", "-c", "sleep 300 &", status=0)
    wait_until(lambda: not processes_in(mm.cwd))


def test_an_interrupt_ends_the_command(mm):
    client = mm.spawn("mmctl", "sandbox", "--", "sh", "-c", "echo started; sleep 300")
    assert client.stdout.readline() == "started\n"
    client.send_signal(signal.SIGINT)
    assert "Traceback" not in client.communicate()[1]
    wait_until(lambda: not processes_in(mm.cwd))


def test_the_home_folder_is_no_project(mm):
    done = mm.ctl("sandbox", "--", "touch", "file", cwd=home(mm), status=2)
    assert "a home folder is no project" in done.stderr
    assert not (home(mm) / "file").exists()


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("wirte: [src]", "write"),
        ("write: [../absent]", "does not exist"),
        ("read: ['*.txt']", "wildcard"),
        ("network: ['https://example.org/a']", "not valid"),
        ("publish: [70000]", "a port is from 1"),
    ],
)
def test_a_wrong_key_or_path_is_an_error_with_its_line(mm, line, error):
    agent = mm.write("agent.yaml", f"sandbox:\n  readOnly: false\n  {line}\n")
    said = mm.ctl("sandbox", agent, status=2).stderr
    assert "agent.yaml:3" in said and error in said
