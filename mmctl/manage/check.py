"""`mmctl check` and `schema`."""

import os
from collections.abc import Iterable, Iterator

from mmclient import contract
from mmclient.contract import Failure, Json
from mmclient.text import inert, one_line
from mmclient.wire import connect
from mmctl.manage.output import BOLD, GREEN, RED, columns, paint, place, show, show_json, words
from mmctl.notices import Notices
from mmctl.stdio import warn


def schema(as_json: bool) -> None:
    """Print the schema, which is JSON with or without `--json`."""
    show_json(connect({}).call("_mm/schema"))


def for_each_file(method: str, files: list[str]) -> Iterator[Json]:
    """Yield the daemon's report on each file. A bad file's report has an `error`."""
    with Notices("mmctl") as notices:
        daemon = connect({"events": True}, notices.on_notification)
        for file in map(os.path.abspath, files):
            try:
                report = {"error": None} | daemon.call(method, {"file": file})
            except Failure as failure:
                if failure.status != contract.BAD_USAGE:
                    raise
                notices.clear()
                warn(f"mmctl: {failure.message}")
                report = {"error": failure.message}
            notices.clear()
            yield {"file": file} | report


def check(files: list[str], as_json: bool) -> int:
    reports = []
    for report in for_each_file("_mm/check", files):
        reports.append({"ok": False, "agents": []} | report)
        if not as_json and not report["error"]:
            for agent in report["agents"]:
                show(*_describe(agent), "")
            verdict = paint("is valid", GREEN) if report["ok"] else paint("has a bad callee", RED)
            show(f"{place(report['file'])} {verdict}")
    ok = all(report["ok"] for report in reports)
    if as_json:
        show_json({"ok": ok, "files": reports})
    return 0 if ok else contract.BAD_USAGE


def _describe(agent: Json) -> Iterator[str]:
    source = place(agent["file"]) if agent["file"] else one_line(agent["command"] or "")
    yield words(paint(" › ".join(agent["chain"]), BOLD), source, between="  ")
    if agent["error"]:
        yield f"  {paint('✗', RED)} {inert(agent['error'])}"
        return
    if agent["command"]:
        side = "inside" if agent["sandboxed"] else "outside"
        yield _setting("runs", f"{side} the sandbox", agent["origin"])
    else:
        yield from _settings(agent)
        yield from _table("MCP servers", "", map(_server_row, agent["mcpServers"]))
        yield from _table("rules", ", in the order they decide", map(_rule_row, agent["rules"]))
        yield from _table("hooks", ", in the order they run", map(_hook_row, agent["hooks"]))
    yield from (f"  note: {one_line(notice)}" for notice in agent["notices"])


def _settings(agent: Json) -> Iterator[str]:
    own = agent["file"]
    yield _setting("model", agent["model"], agent["modelOrigin"] or "default")
    yield _setting("tools", ", ".join(agent["tools"]), agent["toolsOrigin"] or "default")
    yield _setting("yolo", "on", own) if agent["yolo"] else _setting("yolo", "off")
    yield _setting("limits", ", ".join(f"{key} {value}" for key, value in agent["limits"].items()))
    yield _setting("passEnv", ", ".join(agent["passEnv"]), own)
    if agent["withheld"]:
        yield _setting("withheld from commands", ", ".join(agent["withheld"]))
    yield _setting("policy", ", ".join(map(place, agent["policy"])))
    for row in agent["sandbox"]:
        indent = "" if row["key"] == "sandbox" else "  "
        yield indent + _setting(row["key"], ", ".join(row["values"]), row["origin"])


def _setting(label: str, value: str, origin: str | None = None) -> str:
    source = f"  ({place(origin)})" if origin and value else ""
    return f"  {label}: {one_line(value) or 'none'}{source}"


def _table(title: str, order: str, rows: Iterable[list[str]]) -> list[str]:
    lines = [f"    {line}" for line in columns([list(map(one_line, row)) for row in rows])]
    return [f"  {title}{order}:", *lines] if lines else [f"  {title}: none"]


def _server_row(server: Json) -> list[str]:
    tools = None if server["tools"] is None else f"only {', '.join(server['tools']) or 'none'}"
    return [server["name"], server["target"], place(server["origin"]), _remarks(server, tools)]


def _rule_row(rule: Json) -> list[str]:
    return [rule["kind"], rule["rule"], place(rule["origin"]), _remarks(rule)]


def _hook_row(hook: Json) -> list[str]:
    lenient = "skipped if it fails" if hook["onError"] == "continue" else None
    cells = [hook["event"], hook["matcher"] or "(all)", hook["name"], hook["runner"]]
    return [*cells, place(hook["origin"]), _remarks(hook, lenient)]


def _remarks(entry: Json, more: str | None = None) -> str:
    return words(
        "policy" if entry.get("policy") else None,
        entry.get("inheritedFrom") and f"inherited from {entry['inheritedFrom']}",
        "in the sandbox" if entry.get("sandboxed") else None,
        more,
        between=", ",
    )
