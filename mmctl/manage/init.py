"""`mmctl init`: choose a model and how freely it works, and save both as the default agent."""

import json
import os
import re
import shutil

from mmclient import contract
from mmclient.contract import Failure, Json
from mmclient.text import one_line
from mmclient.wire import Connection, connect
from mmctl.manage.files import create, template
from mmctl.manage.output import ask, columns, confirm, place, show, show_json
from mmctl.stdio import warn

_UNASKED_LINES = {
    "allow": "allow: [bash, edit, write]",
    "include": 'include: ["mm:careful", "mm:secrets"]',
}
_ABOUT_THE_SANDBOX = """
Commands run in a sandbox: they can change the project that you start mm in, and nothing else.
mm asks before a call leaves the sandbox or reaches a new host, and /undo takes changes back."""
_BOM = "\ufeff"


def init(model: str | None, unasked: bool, as_json: bool) -> None:
    path = contract.user_agent_file()
    old = _read(path)
    can_ask = os.isatty(0) and os.isatty(2)
    if old is not None and not (model or unasked or can_ask):
        raise Failure(f"{place(path)} already exists; `mmctl init --model MODEL` changes its model")
    daemon = connect({})
    text = template("agent.yaml") if old is None else old
    found = []
    if not model and (old is None or can_ask):
        found = daemon.call("_mm/discover")["models"]
        model = _choose(found, can_ask=can_ask, can_keep=old is not None)
    if model:
        model = _with_absolute_path(model)
        _check_model(daemon, model, is_offered=any(model == each["model"] for each in found))
        text = _with_model(text, model)
    if can_ask and not unasked and not _has_rules(text):
        warn(_ABOUT_THE_SANDBOX)
        unasked = confirm("May the agent work unasked inside the sandbox?", default=True)
    if unasked:
        text = _with_unasked_lines(text, path)
    agent = _save(daemon, path, text)
    if as_json:
        show_json({"file": path, "model": agent["model"], "models": found})
    else:
        _report(agent, f"{'Kept' if text == old else 'Wrote'} {place(path)}")


def _report(agent: Json, done: str) -> None:
    show(f"{done}, with the model {one_line(agent['model'])}. Run `mm` in a project.")
    (state,) = next(row["values"] for row in agent["sandbox"] if row["key"] == "sandbox")
    if state != "on":
        warn(f"The sandbox here: {state}")


def _read(path: str) -> str | None:
    try:
        with open(path, encoding="utf-8", newline="") as file:
            return file.read()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError:
        raise Failure(f"{place(path)} is not UTF-8; change it in an editor") from None


def _choose(found: list[Json], *, can_ask: bool, can_keep: bool) -> str | None:
    """Return the model that the user picks, or None to keep the one that is saved."""
    numbered = {str(number): entry for number, entry in enumerate(found, 1)}
    rows = [[f"  {n}", one_line(e["model"]), one_line(e["source"])] for n, e in numbered.items()]
    warn("\n".join(["Models that you can use now:", *columns(rows)]))
    models: dict[str, str] = {number: entry["model"] for number, entry in numbered.items()}
    if not can_ask:
        warn("There is no terminal to ask on, so mm takes the first. --model names another.")
        return models["1"]
    default = "Enter keeps yours" if can_keep else "1"
    while (answer := ask(f"Which one? A number, or PROVIDER/NAME [{default}]: ")) is not None:
        if not answer:
            return None if can_keep else models["1"]
        if answer in models or answer in models.values() or "/" in answer:
            return models.get(answer, answer)
    raise Failure("no model was chosen; nothing was written")


def _with_absolute_path(model: str) -> str:
    if not model.startswith("local/"):
        return model
    return f"local/{os.path.abspath(os.path.expanduser(model.removeprefix('local/')))}"


def _check_model(daemon: Connection, model: str, *, is_offered: bool) -> None:
    """Refuse a model that could not answer, such as one whose key is not set."""
    if is_offered:
        return
    try:
        problem = daemon.call("_mm/discover", {"model": model}).get("problem")
    except Failure as failure:
        problem = failure.message
    if problem:
        raise Failure(f"{problem}\nNothing was saved.", contract.BAD_USAGE)


def _entry(text: str, key: str) -> re.Match[str] | None:
    """Find a top-level key, with the indented lines under it."""
    below = r"(?:(?:\r?\n(?:#[^\r\n]*)?)*\r?\n[ \t]+\S[^\r\n]*)*"
    return re.search(rf"(?m)(?:^|(?<=\A{_BOM}))[\"']?{key}[\"']? *:[^\r\n]*{below}", text)


def _has_rules(text: str) -> bool:
    return any(_entry(text, key) for key in _UNASKED_LINES)


def _with_model(text: str, model: str) -> str:
    """Change the model, and nothing else. Earlier settings for a model stay as a comment."""
    line = f"model: {json.dumps(model)}"
    entry = _entry(text, "model")
    if entry is None:
        return _with_line(text, line)
    if "\n" in entry[0] or "{" in entry[0]:
        line += "".join(f"{_newline(text)}# {old}" for old in entry[0].splitlines())
    return text[: entry.start()] + line + text[entry.end() :]


def _with_unasked_lines(text: str, path: str) -> str:
    for key, line in _UNASKED_LINES.items():
        entry = _entry(text, key)
        if entry and entry[0] != line:
            raise Failure(f"{place(path)} has its own `{key}`; add these to it by hand: {line}")
        if not entry:
            text, count = re.subn(rf"(?m)^# {re.escape(line)}", line, text, count=1)
            text = text if count else _with_line(text, line)
    return text


def _with_line(text: str, line: str) -> str:
    is_ended = text.endswith("\n") or not text.removeprefix(_BOM)
    return text + ("" if is_ended else _newline(text)) + line + _newline(text)


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _save(daemon: Connection, path: str, text: str) -> Json:
    """Save the file if it loads, and describe its agent. A bad default would stop other agents."""
    target = os.path.realpath(path)
    trial = f"{target}.{os.getpid()}.new"
    create(trial, text)
    try:
        if os.path.exists(target):
            shutil.copymode(target, trial)
        agent: Json = daemon.call("_mm/check", {"file": trial})["agents"][0]
        os.replace(trial, target)
    except Failure as failure:
        message = failure.message.replace(trial, path)
        raise Failure(f"{message}\nNothing was saved.", failure.status) from None
    finally:
        if os.path.exists(trial):
            os.unlink(trial)
    return agent
