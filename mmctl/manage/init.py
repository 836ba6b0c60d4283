"""`mmctl init`: choose a model, and save it in the user's own agent file."""

import json
import os
import sys

from mmclient import contract
from mmclient.connection import Connection, connect
from mmclient.failure import Failure
from mmclient.text import one_line, warn, write
from mmctl.manage.files import create, require_absent, template
from mmctl.manage.output import columns, place, show, show_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mmclient.connection import Json


def init(model: str | None, as_json: bool) -> None:
    path = contract.user_agent_file()
    require_absent(path)
    daemon = connect({})
    found = [] if model else daemon.call("_mm/discover")["models"]
    model = model or _choose(found)
    _save(daemon, path, model)
    if as_json:
        show_json({"file": path, "model": model, "models": found})
    else:
        show(f"Wrote {place(path)}, with the model {one_line(model)}. Run `mm` to talk to it.")


def _choose(found: "list[Json]") -> str:
    models: dict[str, str] = {str(n): entry["model"] for n, entry in enumerate(found, 1)}
    rows = [[f"  {n}", one_line(e["model"]), one_line(e["source"])] for n, e in enumerate(found, 1)]
    warn("\n".join(["Models that you can use now:", *columns(rows)]))
    if not (os.isatty(0) and os.isatty(2)):
        warn("There is no terminal to ask on, so mm takes the first. --model names another.")
        return models["1"]
    while True:
        write(2, b"Which one? A number, or PROVIDER/NAME [1]: ")
        if not (line := sys.stdin.buffer.readline()):
            raise Failure("no model was chosen; nothing was written")
        answer = line.decode(errors="replace").strip() or "1"
        if answer in models or answer in models.values() or "/" in answer:
            return models.get(answer, answer)


def _save(daemon: Connection, path: str, model: str) -> None:
    """Keep the file only if it loads: a bad default would stop every agent that relies on it."""
    if model.startswith("local/"):
        model = f"local/{os.path.abspath(os.path.expanduser(model.removeprefix('local/')))}"
    create(path, template("agent.yaml").replace("MODEL", json.dumps(model)))
    try:
        daemon.call("_mm/check", {"file": path})
    except Failure as failure:
        os.unlink(path)
        raise Failure(f"{failure.message}\nNothing was saved.", failure.status) from None
