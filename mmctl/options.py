"""The options of `mm`: one table for the parser, `--help` and shell completion.

`argparse` would take longer to import than a warm question takes to answer.
"""

import os

from mmclient import contract
from mmclient.contract import BAD_USAGE, Failure, Json, working_directory
from mmctl.stdio import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


class Option:
    """`value` names the option's argument: in brackets if it is optional, empty for a switch."""

    def __init__(self, flags: str, value: str, help: str) -> None:
        self.flags = tuple(flags.split())
        self.value = value
        self.help = help
        self.needs_value = bool(value) and not value.startswith("[")
        self.name = self.flags[-1].removeprefix("--")


OPTIONS = (
    Option("-p --print", "", "ask one question, print the answer and exit"),
    Option("--ask", "NAME", "relay one question to NAME of FILE's mmConfigs"),
    Option("--acp", "", "speak the Agent Client Protocol on stdin and stdout"),
    Option("--model", "MODEL", "use this model, such as local or ollama/qwen3:8b"),
    Option("--yolo", "", "skip ordinary approvals, in the whole relay tree"),
    Option("--allow", "RULE", "run the calls that match RULE without asking; repeatable"),
    Option("--deny", "RULE", "refuse the calls that match RULE; repeatable"),
    Option("--no-sandbox", "", "run commands unconfined, for use in a container"),
    Option("--json", "", "print one JSON object, with -p or --ask"),
    Option("--events", "", "print JSON lines as the work goes, with -p or --ask"),
    Option("--verbose", "", "print a line on stderr for each call"),
    Option("-c --continue", "", "continue this folder's last conversation"),
    Option("--resume", "[ID]", "continue the conversation ID, or choose from a list"),
    Option("--detach", "", "with -p: print the session's id, and leave it running"),
    Option("--attach", "[ID]", "return to a detached session"),
    Option("--no-save", "", "store nothing of this conversation"),
    Option("--version", "", "print the version and exit"),
    Option("-h --help", "", "print this help and exit"),
)
_BY_FLAG = {flag: option for option in OPTIONS for flag in option.flags}
_AGENT_SUFFIXES = (".yaml", ".yml")
_LOCAL_AGENT_FILE = "agent.yaml"
_CONFLICTS = {
    "print": ("ask", "acp"),
    "ask": ("acp", "continue", "resume", "detach"),
    "acp": ("continue", "resume", "json", "events", "verbose", "detach"),
    "continue": ("resume",),
    "json": ("events",),
    "detach": ("events", "verbose"),
    # A running session keeps the settings that it was opened with.
    "attach": (
        *("ask", "acp", "continue", "resume", "detach"),
        *("model", "yolo", "allow", "deny", "no-sandbox", "no-save"),
    ),
}

_HELP = """\
usage: mm [FILE] [OPTIONS]                        talk to an agent
       mm [FILE] [OPTIONS] -p [QUESTION]          one question, one answer
       mm [FILE] [OPTIONS] --ask NAME [QUESTION]  one relay, through FILE's hooks
       mm [OPTIONS] --attach [ID]                 return to a detached session
       mm [FILE] [OPTIONS] --acp                  serve an editor

FILE is an agent file. Without it, mm uses $MM_CONFIG, else agent.yaml in your
config folder, else a built-in agent. Piped input follows QUESTION, or is the
question. Put -- before a question that starts with a dash.

options:
{options}

exit status:
  0 answered    1 failed    2 bad usage or agent file    3 refused by a hook
  4 answered, but a call lacked an approval    130 Ctrl-C    143 SIGTERM

`mmctl` manages the daemon, sessions and hooks.
"""


class Arguments:
    """A command line. `options` maps the name of each one given to its value."""

    def __init__(self) -> None:
        self.options: dict[str, str] = {}
        self.rules: dict[str, list[str]] = {"allow": [], "deny": []}
        self.file: str | None = None
        self.question: list[str] = []
        self.problems: list[str] = []

    @property
    def one_shot(self) -> bool:
        return "print" in self.options or "ask" in self.options

    @property
    def resume(self) -> str | None:
        """The id of the conversation to continue. It is empty for the folder's latest."""
        return "" if "continue" in self.options else self.options.get("resume")

    def hello(self) -> Json:
        """Return the settings that the daemon is told."""
        path = self.file
        if path is not None:
            path = os.path.realpath(os.path.join(working_directory(), path))
        return {
            "agent": path,
            "model": self.options.get("model"),
            "yolo": "yolo" in self.options,
            "save": "no-save" not in self.options,
            "sandbox": "no-sandbox" not in self.options,
            **self.rules,
        }

    def mention_local_agent_file(self) -> None:
        """Warn if the folder's agent file is unused. Its hooks are code, so it must be named."""
        if self.file is not None or self.options.keys() & {"continue", "resume", "attach"}:
            return
        if os.environ.get("MM_CONFIG") or os.environ.get(contract.TOKEN_VARIABLE):
            return
        path = os.path.join(working_directory(), _LOCAL_AGENT_FILE)
        if os.path.isfile(path) and path != contract.user_agent_file():
            warn(f"mm: this folder's {_LOCAL_AGENT_FILE} is not used; run `mm {_LOCAL_AGENT_FILE}`")

    def check(self) -> None:
        """Raise the first problem. Parsing goes on past one, so that `--json` can report it."""
        self.problems += (
            f"--{name} and --{other} don't go together"
            for name in self.options
            for other in _CONFLICTS.get(name, ())
            if other in self.options
        )
        if "attach" in self.options and self.question:
            self.problems.append("--attach takes no question")
        if self.file is None:
            # Taken as words of the question, the file's guards would silently not run.
            self.problems += (
                f"{word} goes before -p or --ask, not after; quote a question that mentions it"
                for word in filter(_is_agent_file, self.question)
            )
        elif not self.question and _is_sentence(self.file):
            self.problems.append(f"{self.file!r} is not a file; a question goes after -p")
        if self.problems:
            raise Failure(f"{self.problems[0]} (see `mm --help`)", BAD_USAGE)

    def add_word(self, word: str) -> None:
        """Take a word as FILE before `-p` or `--ask`, and as part of the question after."""
        if self.one_shot:
            self.question.append(word)
        elif self.file is None:
            self.file = word
        else:
            self.problems.append(f"unexpected argument {word!r}; a question goes after -p")

    def add_option(self, word: str, rest: list[str]) -> None:
        flag, equals, value = word.partition("=")
        option = _BY_FLAG.get(flag)
        if option is None:
            self.problems.append(f"unknown option {flag}{suggestion(flag, _BY_FLAG)}")
            return
        if not equals and rest and _takes(option, rest[0]):
            value = rest.pop(0)
            equals = "="
        # An empty ID is an unset variable in a script, and must not pass for "the latest".
        if not value and (option.needs_value or (option.value and equals)):
            self.problems.append(f"{flag} needs a value: {flag} {option.value}")
        elif equals and not option.value:
            self.problems.append(f"{flag} takes no value")
        self.options[option.name] = value
        if option.name in self.rules:
            self.rules[option.name].append(value)


def parse(words: list[str]) -> Arguments:
    arguments = Arguments()
    rest = list(words)
    while rest and (word := rest.pop(0)) != "--":
        if not _is_flag(word):
            arguments.add_word(word)
        elif all(f"-{letter}" in _BY_FLAG for letter in word[1:]):
            for letter in word[1:]:
                arguments.add_option(f"-{letter}", rest)
        else:
            arguments.add_option(word, rest)
    for word in rest:
        arguments.add_word(word)
    return arguments


def help_text() -> str:
    rows = (f"  {', '.join(o.flags) + ' ' + o.value:<17}{o.help}" for o in OPTIONS)
    return _HELP.format(options="\n".join(rows))


def _takes(option: Option, word: str) -> bool:
    """Tell whether the word that follows an option is its value."""
    if not option.value or _is_flag(word):
        return False
    return option.needs_value or not word.endswith(_AGENT_SUFFIXES)


def _is_flag(word: str) -> bool:
    return len(word) > 1 and word.startswith("-") and " " not in word.partition("=")[0]


def _is_agent_file(word: str) -> bool:
    return word.endswith(_AGENT_SUFFIXES) and os.path.isfile(word)


def _is_sentence(word: str) -> bool:
    return " " in word and not word.endswith(_AGENT_SUFFIXES) and not os.path.exists(word)


def suggestion(word: str, known: "Iterable[str]") -> str:
    """Return the end of a sentence that names the nearest of `known`, if one is near."""
    from difflib import get_close_matches

    return "".join(f"; did you mean {near}?" for near in get_close_matches(word, known, 1, 0.7))
