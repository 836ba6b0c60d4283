"""Ordinary work in the sandbox, with no tools but the shell and Python."""

import os
import socket
import urllib.request

import pytest

from tests.sandbox.working import home, needs, outside, serving
from tests.support.servers import free_port

FETCH = "python -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())'"


def start_server(session, port):
    session.sh(f"python -m http.server -d $PWD -b 127.0.0.1 {port} &")
    session.ok(f"until (: < /dev/tcp/127.0.0.1/{port}) 2> /dev/null; do sleep 0.02; done")


def test_a_command_runs_as_the_user_and_changes_the_project(mm, worker, account):
    assert worker().ok("id -u; echo made > file") == str(os.geteuid())
    assert (os.geteuid() == 0) == (account == "root")
    assert mm.read("file") == "made\n"
    assert (mm.cwd / "file").stat().st_uid == os.geteuid()


def test_the_shells_usual_devices_and_files_are_there(worker):
    worker().ok("""
        diff <(echo a) <(echo a); echo a | cat /dev/stdin > /dev/null; echo a > /dev/stderr
        head -c 1 /dev/urandom > "$(mktemp)"; mktemp -p /var/tmp; mkfifo pipe
        whoami; getent hosts localhost; nproc; df .; cat /proc/meminfo > /dev/null
        python -c 'import pty; pty.spawn("true")'
        python -c 'import socket; socket.gethostbyname(socket.gethostname())'
    """)


def test_a_test_suite_with_servers_and_multiprocessing(mm, worker):
    mm.write(
        "test_it.py",
        """
        import http.server, multiprocessing, socket, threading, urllib.request
        from multiprocessing.shared_memory import SharedMemory
        import pytest

        def test_server():
            server = http.server.HTTPServer(("localhost", 0), http.server.SimpleHTTPRequestHandler)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            for host in ("localhost", "127.0.0.1", "0.0.0.0"):
                assert urllib.request.urlopen(f"http://{host}:{server.server_port}").status == 200

        def test_unix_socket(tmp_path):
            with socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX):
                socket.socket(socket.AF_UNIX).connect(str(tmp_path / "s"))

        @pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
        def test_pool(method):
            with multiprocessing.get_context(method).Pool(2) as pool:
                assert pool.map(abs, [-1, -2]) == [1, 2]

        def test_shared_memory():
            SharedMemory(create=True, size=1 << 20).unlink()
        """,
    )
    assert "6 passed" in worker().ok("python -m pytest -q")


@needs("pkill")
def test_a_dev_server_is_started_used_and_killed_in_separate_calls(mm, worker):
    mm.write("page", "hello")
    session = worker()
    port = free_port()
    start_server(session, port)
    assert session.ok(f"{FETCH} http://localhost:{port}/page") == "hello"
    assert "GET /page" in session.ok("cat /dev/mm/logs/*")
    pattern = f"'http.server -d {mm.cwd}'"
    session.ok(f"pkill -f {pattern}; while pgrep -f {pattern} > /dev/null; do sleep 0.02; done")
    assert "refused" in session.sh(f"{FETCH} http://localhost:{port}/page")


def test_a_published_server_answers_on_the_users_localhost(mm, worker):
    mm.write("page", "hello")
    port = free_port()
    session = worker(sandbox={"publish": [port]})
    start_server(session, port)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert direct.open(f"http://localhost:{port}/page").read() == b"hello"
    session.close()
    with pytest.raises(OSError, match="refused"):
        direct.open(f"http://localhost:{port}/page")


def test_a_port_of_the_machine_is_reached_once_it_is_listed(mm, worker):
    with serving(mm.write(mm.root / "site/page", "hello").parent) as port:
        fetch = f"{FETCH} http://localhost:{port}/page"
        session = worker()
        assert f"port {port} is out of reach" in session.sh(fetch)
        assert f'network: ["localhost:{port}"]' in session.notices
        assert worker(sandbox={"network": [f"localhost:{port}"]}).ok(fetch) == "hello"


def test_tmp_lasts_for_the_session_and_is_the_file_tools_too(mm, worker):
    name = f"/tmp/{mm.root.name}-note"
    session = worker()
    session.ok(f"echo first > {name}")
    assert "first" in session("read", path=name)
    session("write", path=f"{name}2", content="second")
    assert session.ok(f"cat {name}2") == "second"
    assert not os.path.exists(name) and not os.path.exists(f"{name}2")
    session.close()
    worker().ok(f"test ! -e {name}")


def test_the_home_is_private_and_lasts_for_the_project(mm, worker):
    session = worker()
    assert session.ok("mkdir ~/.cache; echo kept > ~/.cache/a; echo ~") == str(home(mm))
    assert not session.notices
    session.ok("touch ~/report.txt")
    assert "left ~/report.txt in their private home" in session.notices
    assert not list(home(mm).iterdir())
    mm.stop_daemon()
    assert worker().ok("cat ~/.cache/a") == "kept"
    mm.cwd = mm.write(mm.root / "other/file", "").parent
    worker().ok("test ! -e ~/.cache/a")


def test_a_project_in_the_home_folder(mm, worker):
    mm.cwd = mm.write(home(mm) / "code/app/file", "old").parent
    session = worker()
    session.ok("echo new > ~/code/app/file")
    assert mm.read("file") == "new\n" and not session.notices


def test_a_program_in_the_users_own_bin_folder_runs(mm, worker):
    mm.write(home(mm) / ".local/bin/greet", "#!/bin/sh\necho hello\n").chmod(0o755)
    assert worker(env={"PATH": f"{home(mm)}/.local/bin:{mm.env['PATH']}"}).ok("greet") == "hello"


def test_a_virtual_environment_that_the_user_made_works(mm, worker):
    outside(mm, "python -m venv --without-pip .venv")
    assert worker().ok(".venv/bin/python -c 'import ssl, sqlite3; print(1)'") == "1"


def test_settings_are_kept_less_their_passwords(mm, worker):
    settings = {
        ".config/pip/pip.conf": "[global]\nindex-url = https://me:dummy@example.org/kept\n",
        ".config/uv/uv.toml": '[[index]]\nurl = "https://me:dummy@example.org/kept"\n',
        ".npmrc": "registry=https://example.org/kept\n//example.org/:_authToken=dummy\n",
        ".cargo/config.toml": '[registries.a]\nindex = "https://example.org/kept"\ntoken = "dummy"',
        ".config/go/env": "GOPROXY=https://me:dummy@example.org/kept\n",
        ".m2/settings.xml": "<a><servers>dummy</servers><url>https://example.org/kept</url></a>",
    }
    for name, text in settings.items():
        mm.write(home(mm) / name, text)
    shown = worker().ok(f"cd; cat {' '.join(settings)}")
    assert shown.count("https://example.org/kept") == len(settings)
    assert "dummy" not in shown


@pytest.mark.parametrize(
    ("line", "for_model", "for_user"),
    [
        ("cat .env", ".env is a secret file", 'read: [".env"]'),
        ("cat ~/notes.txt", "notes.txt is outside what commands can see", "read: ["),
        ('cp -r . "$(mktemp -d)"', "secret files can't be copied", "outside: ["),
        ("touch ../beside", "beside is outside what commands can change", "write: ["),
        ("echo x > .mcp.json", ".mcp.json is protected", ".mcp.json is protected"),
        ("rm -r .claude", "settings.json is protected", "settings.json is protected"),
    ],
)
def test_what_was_stopped_is_told_to_both(mm, worker, line, for_model, for_user):
    for name in (".env", ".mcp.json", ".claude/settings.json", home(mm) / "notes.txt"):
        mm.write(name, "{}")
    session = worker()
    result = session.sh(line)
    assert for_model in result and "outside: true" in result
    assert for_user in session.notices


@pytest.mark.parametrize(
    "line",
    [
        "cat absent.txt src/absent.txt /tmp/absent ~/absent /usr/absent /absent",
        "/bin/cat absent.txt",
        "python -c 'open(\"absent.txt\")'",
        "touch plain; ./plain",
        ": < /dev/tcp/127.0.0.1/1",
        "echo HTTP 400 from $OLLAMA_HOST; false",
    ],
)
def test_an_ordinary_failure_is_not_blamed_on_the_sandbox(worker, line):
    session = worker()
    assert "[sandbox" not in session.sh(line)
    assert not session.notices


def test_root_is_told_why_it_cannot_change_another_users_files(mm, worker, account):
    if account != "root":
        pytest.skip("only root could change them outside")
    os.chown(mm.write("src/file", "").parent, 1234, 1234)
    session = worker()
    assert "belong to user 1234" in session.sh("touch src/new")
    assert "chown" in session.notices


def test_a_socket_of_the_machine_is_not_taken_for_a_file_to_read(mm, worker):
    with socket.create_server(str(mm.root / "own.sock"), family=socket.AF_UNIX):
        session = worker()
        assert "is a socket of this machine" in session.sh("ls ../own.sock")
    assert "outside: [" in session.notices and "read: [" not in session.notices
