"""`mmctl trace`: a session as a tree, with what left the sandbox and who allowed it."""

from collections.abc import Iterator

from mmclient.contract import Json
from mmclient.text import inert
from mmclient.wire import connect
from mmctl.manage.output import (
    BOLD,
    DIM,
    RED,
    YELLOW,
    counted,
    dollars,
    duration,
    moment,
    paint,
    shorten,
    show,
    show_json,
    words,
)

_DETAIL_WIDTH = 60
_REASON_WIDTH = 200
_NOTICEABLE_WAIT_SECONDS = 0.001
_UNEVENTFUL = ("ok", "pass")
_STOPPED = ("deny", "error", "failed", "refused", "declined", "cancelled", "interrupted")
_BOUNDED_TOOLS = ("bash", "read", "write", "edit")
_APPROVERS = {
    "user": "you",
    "session": "your yes for the session",
    "rule": "a rule",
    "hook": "a hook",
    "yolo": "yolo",
}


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
    show(*lines, *_summary(spans))


def _draw(span: Json, branch: str, trunk: str) -> Iterator[str]:
    yield branch + words(_subject(span), _outcome(span), _audit(span), _cost(span), between="  ")
    children = span["children"]
    margin = f"{trunk}{'│' if children else ' '}  "
    yield from (margin + line for line in _whole_command(span))
    yield from (margin + _host(host) for host in span.get("hosts") or ())
    reason = span["reason"]
    # A reason is passed up the tree. It is shown once, where it arose.
    if reason and not any(child["reason"] and child["reason"] in reason for child in children):
        yield margin + shorten(reason, _REASON_WIDTH)
    for child in children:
        last = child is children[-1]
        yield from _draw(
            child, trunk + ("└─ " if last else "├─ "), trunk + ("   " if last else "│  ")
        )


def _subject(span: Json) -> str:
    agent = span["agent"]
    name = span["name"]
    detail = shorten(span["detail"], _DETAIL_WIDTH)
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


def _outcome(span: Json) -> str:
    outcome = span["outcome"]
    if outcome in _STOPPED:
        return paint(f"✗ {outcome}", RED)
    style = DIM if outcome in _UNEVENTFUL else YELLOW
    return "" if outcome == "ok" else paint(f"→ {outcome}", style)


def _ran_outside(span: Json) -> bool:
    """Return whether a command or a file tool ran without the sandbox's bounds."""
    has_run = span.get("approvedBy") is not None
    return has_run and span["name"] in _BOUNDED_TOOLS and span["sandboxed"] is False


def _audit(span: Json) -> str:
    """Say whether a call ran outside the sandbox, and who allowed it."""
    approver = _APPROVERS.get(span.get("approvedBy") or "")
    allowed = approver and paint(f"allowed by {approver}", YELLOW if approver == "you" else DIM)
    outside = paint("⚠ outside the sandbox", RED) if _ran_outside(span) else None
    return words(outside, allowed, between=", ")


def _whole_command(span: Json) -> list[str]:
    """Return all of a command that ran outside the sandbox, unless its own line holds it."""
    command = (span.get("input") or {}).get("command") if _ran_outside(span) else None
    if not isinstance(command, str) or command == shorten(span["detail"], _DETAIL_WIDTH):
        return []
    first, *rest = inert(command).split("\n")
    return [f"$ {first}", *(f"  {line}" for line in rest)]


def _host(host: Json) -> str:
    verdict = paint("→ allowed", YELLOW) if host["allowed"] else paint("✗ refused", RED)
    return f"host {paint(host['host'])}  {verdict}"


def _cost(span: Json) -> str:
    """Return the time, tokens and cost. Time spent waiting for a person is given apart."""
    waited = span["waitedMs"] / 1000
    parts = []
    if span["durationMs"] is not None:
        parts.append(duration(max(span["durationMs"] / 1000 - waited, 0)))
    if waited >= _NOTICEABLE_WAIT_SECONDS:
        parts.append(f"{duration(waited)} waiting for you")
    if span["tokens"]:
        parts.append(counted(span["tokens"], "token"))
    if span["usage"]["cost"]:
        parts.append(dollars(span["usage"]["cost"]))
    return paint(f"[{', '.join(parts)}]", DIM) if parts else ""


def _summary(spans: list[Json]) -> Iterator[str]:
    """Yield what an auditor asks first about the whole session."""
    calls = [span for span in _walk(spans) if span["kind"] == "tool"]
    if not calls:
        return
    outside = sum(map(_ran_outside, calls))
    by_user = sum(call["approvedBy"] == "user" for call in calls)
    stopped = sum(call["outcome"] in ("refused", "declined") for call in calls)
    costs = [span["usage"]["cost"] for span in spans if span["tokens"]]
    yield ""
    yield words(
        counted(len(calls), "call"),
        paint(f"{outside or 'none'} outside the sandbox", RED if outside else ""),
        f"{by_user} allowed by you" if by_user else None,
        f"{stopped} refused" if stopped else None,
        dollars(sum(costs)) if any(costs) and None not in costs else None,
        between=" · ",
    )
    hosts = [host for call in calls for host in call["hosts"]]
    for label, allowed in (("allowed", True), ("refused", False)):
        if names := sorted({host["host"] for host in hosts if host["allowed"] is allowed}):
            yield paint(f"hosts {label}: {', '.join(names)}")


def _walk(spans: list[Json]) -> Iterator[Json]:
    for span in spans:
        yield span
        yield from _walk(span["children"])
