"""`mmctl trace`: a session as a tree."""

from mmclient.connection import connect
from mmctl.manage.output import (
    BOLD,
    DIM,
    RED,
    YELLOW,
    counted,
    duration,
    moment,
    paint,
    shorten,
    show,
    show_json,
    words,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from mmclient.connection import Json

_DETAIL_WIDTH = 60
_REASON_WIDTH = 200
_UNEVENTFUL = ("ok", "pass")
_STOPPED = ("deny", "error", "failed", "refused", "declined", "cancelled", "interrupted")


def trace(session: str | None, as_json: bool) -> None:
    found = connect({}).call("_mm/trace", {} if session is None else {"sessionId": session})
    if as_json:
        show_json(found)
        return
    spans = found["spans"]
    began = moment(spans[0]["started"]) if spans else "nothing has happened yet"
    lines = [paint(f"session {found['sessionId']} · {began}", DIM)]
    for span in spans:
        lines += ["", *_draw(span, "", "")]
    show(*lines)


def _draw(span: "Json", branch: str, trunk: str) -> "Iterator[str]":
    yield branch + words(_subject(span), _outcome(span), _cost(span), between="  ")
    children, reason = span["children"], span["reason"]
    # A reason is passed up the tree. It is shown once, where it arose.
    if reason and not any(child["reason"] and child["reason"] in reason for child in children):
        yield f"{trunk}{'│' if children else ' '}  {shorten(reason, _REASON_WIDTH)}"
    for child in children:
        last = child is children[-1]
        yield from _draw(
            child, trunk + ("└─ " if last else "├─ "), trunk + ("   " if last else "│  ")
        )


def _subject(span: "Json") -> str:
    agent, name, detail = span["agent"], span["name"], shorten(span["detail"], _DETAIL_WIDTH)
    match span["kind"]:
        case "question":
            return words(paint(agent, BOLD), detail and f"“{detail}”")
        case "relay":
            return words(paint(f"{agent} › {name}", BOLD), paint(f"(via {detail})", DIM))
        case "hook":
            return paint(f"🪝 {detail} · {name}", DIM if span["outcome"] == "pass" else "")
        case "model":
            return paint(f"model {name} ({detail})" if detail else f"model {name}", DIM)
        case _:
            return words(paint(f"{name}:", BOLD), detail.removeprefix(f"{name} "))


def _outcome(span: "Json") -> str:
    outcome = span["outcome"]
    if outcome in _STOPPED:
        return paint(f"✗ {outcome}", RED)
    style = DIM if outcome in _UNEVENTFUL else YELLOW
    return "" if outcome == "ok" else paint(f"→ {outcome}", style)


def _cost(span: "Json") -> str:
    took = None if span["durationMs"] is None else duration(span["durationMs"] / 1000)
    tokens = counted(span["tokens"], "token") if span["tokens"] else None
    cost = words(took, tokens, between=", ")
    return cost and paint(f"[{cost}]", DIM)
