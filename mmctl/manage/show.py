"""`mmctl show`: a conversation as Markdown."""

import json
import re
from collections.abc import Iterator

from mmclient.contract import Json
from mmclient.text import inert, one_line
from mmclient.wire import connect
from mmctl.manage.output import counted, show, show_json


def conversation(session: str | None, as_json: bool) -> None:
    found = connect({}).call("_mm/show", {} if session is None else {"sessionId": session})
    if as_json:
        show_json(found)
        return
    markdown = "\n\n".join(filter(None, _blocks(found)))
    show(inert(markdown.replace("\r\n", "\n")))


def _blocks(found: Json) -> Iterator[str]:
    agent = one_line(found["agent"])
    yield f"# {agent}"
    yield f"Session {_code(found['sessionId'])}, in {_code(found['cwd'])}"
    speaker = None
    waiting: dict[str, Json] = {}  # The latest reply's calls. Each is shown with its result.
    for message in found["messages"]:
        if message["role"] == "tool":
            yield from _call(waiting.pop(message["callId"], None), message)
            continue
        for call in waiting.values():
            yield from _call(call, None)
        waiting = {call["id"]: call for call in message.get("calls") or ()}
        if message["role"] == "user" or speaker != "assistant":
            yield "## You" if message["role"] == "user" else f"## {agent}"
        speaker = message["role"]
        yield message["text"].strip("\n")
        yield from _images(message)
    for call in waiting.values():
        yield from _call(call, None)


def _call(call: Json | None, result: Json | None) -> Iterator[str]:
    if call:
        yield f"### {_code(call['name'])}"
        yield from _arguments(call)
    if result is None:
        yield "No result."
        return
    yield "Failed:" if result.get("failed") else "Result:"
    yield _fenced(result["text"], "text")
    yield from _images(result)


def _arguments(call: Json) -> Iterator[str]:
    """Yield a command as shell code, and other arguments as JSON."""
    arguments = call["arguments"]
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except ValueError:
            yield _fenced(arguments, "text")
            return
    if call["name"] == "bash" and isinstance(arguments, dict) and "command" in arguments:
        yield _fenced(str(arguments.pop("command")), "sh")
    if arguments:
        yield _fenced(json.dumps(arguments, indent=2, ensure_ascii=False), "json")


def _images(message: Json) -> Iterator[str]:
    for image in message.get("images") or ():
        yield f"*(an image: {one_line(image['mimeType'])}, {counted(image['bytes'], 'byte')})*"


def _fenced(text: str, language: str) -> str:
    fence = _backticks(text, at_least=3)
    body = text.rstrip("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def _code(text: str) -> str:
    ticks = _backticks(text, at_least=1)
    padding = " " * ("`" in text)
    return f"{ticks}{padding}{one_line(text)}{padding}{ticks}"


def _backticks(text: str, at_least: int) -> str:
    """Return a run of backticks that is longer than any in `text`."""
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])
