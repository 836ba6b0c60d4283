"""The commands of `mmctl`: one table for the parser, `--help` and shell completion."""

import argparse
import re

from mmclient import contract
from mmclient.contract import Failure
from mmctl.manage.output import show
from mmctl.options import suggestion

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_HELP_WIDTH = 80


class Argument:
    """An option (`--json`) or an operand (`files`). `settings` are those of `add_argument`."""

    def __init__(self, name: str, help: str, **settings: "Any") -> None:
        self.name = name
        self.help = help
        self.settings = settings


class Command:
    """`handler` is `module:function` in this package, and is empty for a group of commands."""

    def __init__(self, name: str, handler: str, help: str, *arguments: Argument) -> None:
        self.name = name
        self.handler = handler
        self.help = help
        self.arguments = arguments
        self.group, _, self.word = name.rpartition(" ")


def _age(text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,6})([smhdw])", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not an age such as 90m, 12h, 30d or 2w")
    return int(match[1]) * _UNIT_SECONDS[match[2]]


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,3}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 9999")
    return int(text)


_JSON = Argument("--json", "print one JSON object", action="store_true", dest="as_json")
_FILES = Argument("files", "an agent file, or a file of guards", metavar="FILE", nargs="+")
_ID = "a session, as `mmctl sessions` lists it"
_SESSION = Argument("session", f"{_ID} (default: the latest)", metavar="ID", nargs="?")
_PROJECT_SESSION = Argument(
    "session", f"{_ID} (default: the latest in this project)", metavar="ID", nargs="?"
)

# fmt: off
COMMANDS = (
    Command("status", "daemon:status", "show what is running and warm; exit 1 if no daemon runs",
        _JSON),
    Command("start", "daemon:start", "start the daemon, unless it runs"),
    Command("stop", "daemon:stop", "stop the daemon, and wait until it has gone"),
    Command("logs", "logs:logs", "print the end of the daemon's log",
        Argument("--lines", "how many (default: 200)", metavar="N", type=_count, default=200),
        Argument("--follow", "go on printing new lines", action="store_true"),
        _JSON),
    Command("install-service", "service:install", "write the systemd user units",
        Argument("--force", "replace units that were edited by hand", action="store_true")),
    Command("sessions", "sessions:sessions", "list sessions and their callees, newest first",
        Argument("--limit", "how many (default: 20)", metavar="N", type=_count, default=20),
        _JSON),
    Command("show", "show:conversation", "print a conversation as Markdown",
        _SESSION, _JSON),
    Command("trace", "trace:trace", "draw who asked whom, and what was stopped",
        _SESSION, _JSON),
    Command("diff", "undo:diff", "show what the last question changed",
        _PROJECT_SESSION, _JSON),
    Command("undo", "undo:undo", "take back the last question's changes",
        _PROJECT_SESSION, _JSON),
    Command("redo", "undo:redo", "return the changes that undo took back",
        _PROJECT_SESSION, _JSON),
    Command("cancel", "sessions:cancel", "cancel a session's turn, and all that it started",
        Argument("session", _ID, metavar="ID")),
    Command("rm", "sessions:remove", "delete sessions, with their callees and undo records",
        Argument("ids", _ID, metavar="ID", nargs="*"),
        Argument("--older-than", "all unused for this long, such as 30d", metavar="AGE", type=_age),
        _JSON),
    Command("init", "init:init", "choose a model, and write your default agent",
        Argument("--model", "use this one, without asking", metavar="MODEL"),
        Argument("--unasked", "let it work unasked inside the sandbox", action="store_true"),
        _JSON),
    Command("check", "check:check", "validate agent files, and print all that each agent is given",
        _FILES, _JSON),
    Command("sandbox", "sandbox:sandbox", "print the bounds, or run `-- COMMAND…` within them",
        Argument("file", "an agent file (default: yours)", metavar="FILE", nargs="?"),
        _JSON),
    Command("schema", "check:schema", "print the JSON Schema of agent files",
        _JSON),
    Command("completion", "completion:completion", "print shell completion for mm and mmctl",
        Argument("shell", "the shell that will read it", choices=("bash", "zsh", "fish"))),
    Command("hook", "", "write, test and replay guards"),
    Command("hook new", "hook_new:new", "write a working guard, with its tests",
        Argument("name", "names the hook's files, and NAME.yaml", metavar="NAME"),
        Argument("--lang", "py: a python: hook (default); js: a script; go: a wasm module",
            choices=("js", "py", "go"), default="py")),
    Command("hook test", "hook_test:test", "run the files' hookTests; exit 1 unless all pass",
        _FILES, _JSON),
    Command("hook replay", "hook_replay:replay", "list what FILE's guards would have changed",
        Argument("file", _FILES.help, metavar="FILE"),
        Argument("--since", "only events this recent, such as 7d", metavar="AGE", type=_age),
        Argument("--scripts", "run script hooks too, whatever they touch", action="store_true"),
        _JSON),
)
# fmt: on


class _Parser(argparse.ArgumentParser):
    def print_help(self, file: object = None) -> None:
        show(self.format_help().rstrip())

    def error(self, message: str) -> "NoReturn":
        raise Failure(f"{message} (see `{self.prog} --help`)", contract.BAD_USAGE)


def _overview(group: str) -> str:
    listed = [c for c in COMMANDS if c.handler and c.name.startswith(group)]
    rows = [f"  {command.name:<17}{command.help}" for command in listed]
    closing = "`mmctl COMMAND --help` lists a command's options. `mm` talks to agents."
    return "\n".join(["usage: mmctl COMMAND [OPTIONS]", "", *rows, "", closing])


def parse(words: list[str]) -> "tuple[str, dict[str, Any]]":
    """Return the handler and its arguments. Only the named command's parser is built."""
    if words[:1] == [_JSON.name]:
        words = [*words[1:], _JSON.name]
    group = next((c.name for c in COMMANDS if not c.handler and [c.name] == words[:1]), "")
    word, *rest = words[bool(group) :] or ["--help"]
    if word in ("-h", "--help", "--version"):
        show(f"mmctl {contract.VERSION}" if word == "--version" else _overview(group))
        raise SystemExit
    known = {command.word: command for command in COMMANDS if command.group == group}
    if word not in known:
        near = suggestion(word, known)
        raise Failure(f"unknown command {word!r}{near} (see `mmctl --help`)", contract.BAD_USAGE)
    command = known[word]
    parser = _Parser(
        prog=f"mmctl {command.name}",
        description=f"{command.help[0].upper()}{command.help[1:]}.",
        allow_abbrev=False,
        formatter_class=lambda prog: argparse.HelpFormatter(prog, width=_HELP_WIDTH),
    )
    for argument in command.arguments:
        parser.add_argument(argument.name, help=argument.help, **argument.settings)
    if command.name != "sandbox":
        return command.handler, vars(parser.parse_args(rest))
    end = rest.index("--") if "--" in rest else len(rest)
    to_run = rest[end + 1 :] if "--" in rest else None
    return command.handler, vars(parser.parse_args(rest[:end])) | {"command": to_run}
