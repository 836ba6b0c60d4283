"""The conversation that `mm`'s options choose."""

import os

from mmclient import contract
from mmclient.connection import working_directory
from mmclient.conversation import Conversation
from mmctl.options import Arguments
from mmctl.stdio import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from mmclient.connection import Json

_LOCAL_AGENT_FILE = "agent.yaml"


class Session(Conversation):
    def __init__(self, hello: "Json", given: dict[str, str], on_event: "Callable[[Json], None]"):
        """Begin to open the conversation that the options `given` choose."""
        self.observer: Callable[[Json], None] | None = None
        """Sees each event before `on_event` does, whoever has replaced that."""
        resume = "" if "continue" in given else given.get("resume")
        attach = given.get("attach")
        super().__init__(hello, on_event, cwd=working_directory(), resume=resume, attach=attach)

    def _dispatch(self, event: "Json") -> None:
        if self.observer:
            self.observer(event)
        self.on_event(event)


def hello_for(arguments: Arguments) -> "Json":
    given = arguments.options
    path = arguments.file
    if path is not None:
        path = os.path.realpath(os.path.join(working_directory(), path))
    return {
        "agent": path,
        "model": given.get("model"),
        "yolo": "yolo" in given,
        "save": "no-save" not in given,
        "sandbox": "no-sandbox" not in given,
        **arguments.rules,
    }


def mention_local_agent_file(arguments: Arguments) -> None:
    """Say that the folder's agent file is not used. Its hooks are code, so it must be named."""
    if arguments.file is not None or arguments.options.keys() & {"continue", "resume", "attach"}:
        return
    if os.environ.get("MM_CONFIG") or os.environ.get(contract.TOKEN_VARIABLE):
        return
    path = os.path.join(working_directory(), _LOCAL_AGENT_FILE)
    if os.path.isfile(path) and path != contract.user_agent_file():
        warn(f"mm: this folder's {_LOCAL_AGENT_FILE} is not used; run `mm {_LOCAL_AGENT_FILE}`")


def hook_lines(result: "Json") -> list[str]:
    if not result.get("hooks"):
        return []
    from mmclient.text import hook_list

    return [f"  {line}" for line in hook_list(result["hooks"])]
