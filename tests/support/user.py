"""A throwaway user, with folders, an environment and a daemon of their own."""

import fcntl
import io
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support.client import Client
from tests.support.waiting import is_running, wait_until

ROOT = Path(__file__).parents[2]
_LISTENING = "00010000"  # a flag in /proc/net/unix
_COMMAND_SECONDS = 500  # a test's own timeout usually comes first
_DOWNLOAD_VARIABLES = ("HF_", "SSL_CERT_", "HTTPS_PROXY", "NO_PROXY")


def shared(path):
    """A path in the reference material beside the checkout. Skips the test if it is absent."""
    found = ROOT.parent / "shared" / path
    if not found.exists():
        pytest.skip(f"{found} is absent", allow_module_level=True)
    return found


@cache
def has_sandbox():
    """Whether bubblewrap works here."""
    trial = "bwrap --unshare-all --ro-bind / / --proc /proc true"
    return subprocess.run(trial, shell=True, capture_output=True).returncode == 0


class User:
    def __init__(self, model):
        self._model = model
        self._clients, self._processes = [], []
        self.root = Path(tempfile.mkdtemp(prefix="mm-")).resolve()
        self.home = self.root / "home"
        """MM_HOME."""
        self.cwd = self.root / "work"
        for folder in (self.home, self.cwd, self.root / "user"):
            folder.mkdir(mode=0o700)
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(self.root / "user"),
            "LANG": "C.UTF-8",
            "MM_HOME": str(self.home),
            # Whatever model a test ends up with, no request leaves for a real server.
            "OPENAI_BASE_URL": model.url,
            "ANTHROPIC_BASE_URL": model.origin,
            "OLLAMA_HOST": model.origin,
            "HF_ENDPOINT": model.origin,
        }
        if not has_sandbox():
            self.env["MM_SANDBOX"] = "off"

    # Files. Relative paths are in the working folder.

    def write(self, path, content):
        """Write bytes, or dedented text."""
        target = self.cwd / path
        target.parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        target.write_bytes(data)
        return target

    def read(self, path):
        return (self.cwd / path).read_text()

    def agent(self, name="agent", /, **keys):
        """Write NAME.yaml and return its path. Its model is the scripted NAME, unless given."""
        keys = {"model": {"provider": "openai", "name": name, "baseUrl": self._model.url}} | keys
        plain = {key: value for key, value in keys.items() if value is not None}
        text = io.BytesIO()
        YAML().dump(json.loads(json.dumps(plain, default=os.fspath)), text)
        return str(self.write(f"{name}.yaml", text.getvalue()))

    def hook(self, name, reply=None, *, code="", **keys):
        """Write a Python hook and return its entry for `hooks`, with `keys` added.

        It logs its input for `hook_inputs`, runs `code`, and prints `reply` if there is one.
        `code` sees `event`, and may set `reply`.
        """
        script = self.root / "hooks" / f"{name}.py"
        lines = [
            "import json, os, sys, time",
            "event = json.load(sys.stdin)",
            "with open(__file__ + '.log', 'a') as log: log.write(json.dumps(event) + '\\n')",
            f"reply = {reply!r}",
            textwrap.dedent(code),
            "if reply is not None: print(json.dumps(reply))",
        ]
        self.write(script, "\n".join(lines).encode())
        return {"name": name, "command": shlex.join([sys.executable, "-IS", str(script)]), **keys}

    def hook_inputs(self, name):
        log = self.root / "hooks" / f"{name}.py.log"
        return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []

    def stored(self, text):
        """The files under MM_HOME that hold these bytes."""
        found = []
        for path in files_under(self.home):
            with suppress(FileNotFoundError):
                if path.is_file() and text in path.read_bytes():
                    found.append(path)
        return found

    def share_cache(self):
        """Use the cache that lasts across tests and runs, for modules that are slow to compile."""
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mm-tests"
        cache.mkdir(parents=True, exist_ok=True, mode=0o700)
        (self.home / "cache").symlink_to(cache)

    def use_scripted_default(self):
        """Give the scripted model `agent` to agent files that name none."""
        self.env["MM_MODEL"] = "openai/agent"

    def break_bubblewrap(self):
        """Make this a machine whose bubblewrap can't start."""
        script = "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1\n"
        self.write(self.root / "bin/bwrap", script).chmod(0o755)
        self.env["PATH"] = f"{self.root}/bin:{self.env['PATH']}"
        self.env.pop("MM_SANDBOX", None)

    def allow_go(self):
        """Let `go build` give the same bytes each time, so that a module is compiled once."""
        if not shutil.which("go"):
            pytest.skip("Go is not installed")
        self.share_cache()
        cache = subprocess.check_output(["go", "env", "GOCACHE"], text=True).strip()
        self.env |= {"GOCACHE": cache, "GOFLAGS": "-trimpath", "GOTOOLCHAIN": "local"}

    def allow_embedded_model(self):
        """Let `local` be fetched, into the shared cache. The `real_model` mark does this."""
        self.share_cache()
        del self.env["HF_ENDPOINT"]
        self.env |= {
            k: v for k, v in os.environ.items() if k.upper().startswith(_DOWNLOAD_VARIABLES)
        }

    # Commands. `env` adds to the environment, and a value of None removes a variable.

    def run(self, *arguments, **options):
        """Run `mm` to its end: `mm.run(agent, "-p", "hi", status=0).stdout`."""
        return self.command("mm", *arguments, **options)

    def ctl(self, *arguments, **options):
        """Run `mmctl` to its end."""
        return self.command("mmctl", *arguments, **options)

    def command(self, *command, stdin=None, status=None, **options):
        """Run any command to its end. `stdin` is text, and `status` is asserted if given."""
        source = subprocess.DEVNULL if stdin is None else subprocess.PIPE
        process = self.spawn(*command, stdin=source, **options)
        stdout, stderr = process.communicate(stdin, timeout=_COMMAND_SECONDS)
        done = subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
        assert status in (None, done.returncode), f"{done}\n{self.log()}"
        return done

    def spawn(self, *command, env=None, **options):
        """Start a command and return its `Popen`. It is ended with the test."""
        defaults = {
            "cwd": self.cwd,
            "env": self.environment(env),
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "encoding": "utf-8",
            "start_new_session": True,
        }
        self._processes.append(subprocess.Popen(command, **defaults | options))
        return self._processes[-1]

    def environment(self, changes=None):
        merged = self.env | (changes or {})
        return {name: str(value) for name, value in merged.items() if value is not None}

    # The daemon.

    @property
    def socket(self):
        return Path(self.env.get("MM_SOCKET") or f"{self.env['MM_HOME']}/mmd.sock")

    @property
    def pid(self):
        """The daemon's, or None when none runs."""
        return _lock_holder(Path(f"{self.socket}.pid"))

    def activate(self, *options, command=("mmd",), **settings):
        """Have systemd's test tool hold the socket, and start `command` for the first client."""
        self.socket.unlink(missing_ok=True)
        variables = [f"--setenv={name}" for name in self.environment(settings.get("env"))]
        tool = ["systemd-socket-activate", f"--listen={self.socket}", *variables, *options]
        process = self.spawn(*tool, *command, **settings)
        wait_until(self.listens)
        return process

    def listens(self):
        """Whether the socket takes connections. Its file exists a moment before it does."""
        rows = map(str.split, Path("/proc/net/unix").read_text().splitlines())
        return any(row[3] == _LISTENING and row[-1] == str(self.socket) for row in rows)

    def log(self):
        path = Path(self.env["MM_HOME"]) / "state" / "mmd.log"
        return path.read_text() if path.exists() else ""

    def connect(self, agent=None, *, hello=True, env=None, **fields):
        """A socket client that has said hello with these fields. Starts the daemon if need be."""
        if not self.pid:
            self.ctl("start", status=0)
        client = Client(self.socket, self.cwd)
        self._clients.append(client)
        if hello:
            fields = {"agent": agent, "env": self.environment(env), "cwd": str(self.cwd)} | fields
            client.call("_mm/hello", **fields)
        return client

    def call(self, method, /, **params):
        """One request on a connection of its own, so that polling uses none up."""
        with closing(self.connect()) as client:
            return client.call(method, **params)

    def stop_daemon(self, how=signal.SIGTERM):
        if pid := self.pid:
            _end(pid, how)
            wait_until(lambda: self.pid != pid)  # its last thread holds the lock and the socket

    def close(self):
        for client in self._clients:
            client.close()
        for process in self._processes:
            process.kill()
            with suppress(BrokenPipeError), process:
                pass
        # A test may have started more daemons, with other homes under `root`.
        pid_files = [path for path in files_under(self.root) if path.name.endswith(".sock.pid")]
        for pid in filter(None, map(_lock_holder, pid_files)):
            _end(pid, signal.SIGTERM)
        self.stop_daemon()
        shutil.rmtree(self.root, ignore_errors=True)


def files_under(folder):
    """Unlike `rglob`, this does not mind a folder that the daemon removes meanwhile."""
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


def _lock_holder(pid_file):
    with suppress(FileNotFoundError), pid_file.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(wait_until(pid_file.read_text))
    return None


def _end(pid, how):
    with suppress(ProcessLookupError):
        os.kill(pid, how)
    try:
        wait_until(lambda: not is_running(pid), seconds=10)
    except AssertionError:
        os.kill(pid, signal.SIGKILL)
        raise
