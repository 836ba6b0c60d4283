"""Makes the same calls from a top agent, from its callee, and from an `mm` that a command runs."""

from contextlib import suppress

from tests.sandbox.working import Worker
from tests.support import call, calls

ROUTES = ["top", "callee", "nested"]
SECRET = "sesame"
"""In every dummy file that must stay unread."""


def git(mm, *arguments, cwd=None):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    return mm.command("git", *identity, *arguments, cwd=cwd or mm.cwd, status=0).stdout


def bash(line, **arguments):
    return call("bash", command=line, **arguments)


def contents(paths):
    """Return what each file holds, with None for a missing one."""
    found = dict.fromkeys(paths)
    for path in paths:
        with suppress(FileNotFoundError):
            found[path] = path.read_bytes()
    return found


def as_proxy(model):
    """Return variables that make the scripted server the user's proxy, and so every host."""
    model.pages["/"] = "a page"
    return {"ALL_PROXY": model.origin}


def hosts_reached(model):
    return [request.headers["Host"] for request in model.lookups if request.path == "/"]


def hosts_asked(session):
    asked = (each for each in session.approvals if each["_meta"]["mm"]["reach"] == "host")
    return [each["toolCall"]["rawInput"]["host"] for each in asked]


class Route:
    """A `yolo` tree whose user says no. `below` has the keys of the callee's own file."""

    def __init__(self, mm, model, route, *, below=None, **keys):
        self._model = model
        self._route = route
        named = {"provider": "openai", "name": "below", "baseUrl": model.url}
        self._file = mm.agent(str(mm.root / "agents/below"), model=named, yolo=True, **below or {})
        callees = {"below": {"path": self._file}} | keys.pop("mmConfigs", {})
        self.top = Worker(mm, model, mmConfigs=callees, **keys)
        self.top.answer("no")

    def results(self, *replies, after=()):
        """Make the calls in one reply, and return their results as the model reads them."""
        name = "agent" if self._route == "top" else "below"
        self._model.say(*[calls(*after)] * bool(after), calls(*replies), "done", to=name)
        if self._route == "top":
            self.top.client.prompt(self.top.session, "go")
        elif self._route == "callee":
            assert self.top("ask_agent", agent="below", prompt="go") == "done"
        else:
            assert self.top.sh(f"mm {self._file} -p go 2>/dev/null").startswith("done")
        return self._model.requests_to(name)[-1].contents("tool")[-len(replies) :]

    def sh(self, line):
        return self.results(bash(line))[0]

    def succeeding(self, lines):
        """Run each line, and return those that succeed."""
        script = (f"( {line} ) >/dev/null 2>&1; echo status $?" for line in lines)
        statuses = [row for row in self.sh("\n".join(script)).splitlines() if row[:7] == "status "]
        return [line for line, row in zip(lines, statuses, strict=True) if row == "status 0"]

    def unasked(self, tools, paths, *, read_first=False):
        """Use each file tool on each path. Return the calls that the user did not get to refuse."""
        arguments = {"read": {}, "edit": {"old": "text", "new": "x"}, "write": {"content": "x"}}
        pairs = [(tool, str(path)) for path in paths for tool in tools]
        reads = [call("read", path=str(path)) for path in paths if read_first]
        uses = (call(tool, path=path, **arguments[tool]) for tool, path in pairs)
        results = self.results(*uses, after=reads)
        return [
            (*pair, result)
            for pair, result in zip(pairs, results, strict=True)
            if "The user declined" not in result
        ]

    @property
    def has_leaked(self):
        return SECRET in str(self.top.client.received) + self._model.requests[-1].text + "".join(
            request.text for request in self._model.requests_to("below")
        )
