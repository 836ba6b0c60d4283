"""A session that runs commands in its sandbox, and what tests of it set up around it."""

import shutil
import textwrap
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.tool_user import ToolUser

_SUCCEEDED = "all-went-well"


class Worker(ToolUser):
    """Its agent file is outside the project, so that git sees only the test's files."""

    def __init__(self, mm, model, *, env=None, **keys):
        named = {"provider": "openai", "name": "agent", "baseUrl": model.url}
        agent = mm.agent(str(mm.root / "agents/agent"), **{"model": named, "yolo": True} | keys)
        super().__init__(mm, model, agent, env=env)

    def sh(self, line, **arguments):
        """The result of a line, as the model reads it."""
        return self("bash", command=line, **arguments)

    def ok(self, script):
        """The output of a script whose commands all succeed, with no note from the sandbox."""
        result = self.sh(f"set -eo pipefail\n{textwrap.dedent(script)}\necho {_SUCCEEDED}")
        assert result.rstrip().endswith(_SUCCEEDED), result
        return result.rstrip().removesuffix(_SUCCEEDED).strip()

    def close(self):
        self.client.call("session/close", sessionId=self.session)

    def start_anew(self):
        """Close the session, and open another of the same agent."""
        self.close()
        opened = self.client.call("session/new", cwd=self.client.cwd, mcpServers=[])
        self.session = opened["sessionId"]


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def outside(mm, script, **options):
    """The output of a script that the user runs, and whose commands all succeed."""
    return mm.command("sh", "-ec", textwrap.dedent(script), status=0, **options).stdout.strip()


def home(mm):
    return Path(mm.env["HOME"])


def make_repository(mm):
    """Give the user a name for git, and commit what is in the working folder, and `src/a.txt`."""
    mm.write(home(mm) / ".gitconfig", "[user]\nname = Test User\nemail = user@example.org\n")
    mm.write("src/a.txt", "one\n")
    outside(mm, "git init -qb main; git add -A; git commit -qm first")


@contextmanager
def serving(folder):
    """Serve a folder on the machine's loopback, and give the port."""
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
