"""What people, programs and the model are told of a diff, an undo or a redo."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from msgspec import Struct

from mmd.undo.changes import Change, is_folder
from mmd.undo.patch import quoted
from mmd.undo.records import BY_OTHERS, Record
from mmd.undo.restore import Outcome
from mmd.undo.store import Direction

MAX_LISTED = 1000
_MAX_SHOWN = 50
_SHORT_DIGEST = 8
_RESTORE_VERBS = {"added": "restored", "deleted": "removed", "modified": "restored"}
_INTERRUPTED = "mm stopped during this question, so its record may lack the last changes"


class File(Struct, frozen=True):
    path: str
    what: str
    """What happened to it, or why nothing did."""


class Report(Struct, rename="camel"):
    """The lists stop at `MAX_LISTED` items. `count` is the whole number of `files`."""

    question: str | None
    summary: str
    count: int = 0
    files: Sequence[File] = ()
    left_alone: Sequence[File] = ()
    irreversible: Sequence[str] = ()
    patch: str = ""


def of_nothing(action: str) -> Report:
    if action == "diff":
        return Report(None, "No question has changes to show.")
    return Report(None, f"There is nothing to {action}.")


def of_skipped(skipped: str, next_question: str) -> Report:
    """Report that undo stopped at questions whose changes, if any, it did not record."""
    again = f'Undo again to take back "{next_question}".'
    return Report(None, f"Nothing was undone. {skipped} {again}")


def about_skipped(latest: str, count: int) -> str:
    others = f" and {count - 1} before it" if count > 1 else ""
    return (
        f'The last question, "{latest}",{others} changed no file that mm records '
        "(files that git ignores are not recorded)."
    )


def of_diff(record: Record, patch: str, skipped: str) -> Report:
    changes = _worth_listing(record.changes)
    files = [File(_name(change), _verb(change)) for change in changes[:MAX_LISTED]]
    summary = f'"{record.question}" changed {_counted(changes)}.'
    if skipped:
        summary = f"{skipped} Earlier, {summary}"
    left_alone, irreversible = _reasons(_by_others(record)), _irreversible(record)
    return Report(record.question, summary, len(changes), files, left_alone, irreversible, patch)


def of_restore(record: Record, outcome: Outcome, direction: Direction) -> Report:
    changes = _worth_listing(outcome.applied)
    verbs = _RESTORE_VERBS if direction == "undo" else {}
    files = [
        File(_name(change), verbs.get(_verb(change), _verb(change)))
        for change in changes[:MAX_LISTED]
    ]
    done = "Undid" if direction == "undo" else "Redid"
    summary = f'{done} "{record.question}": {_counted(changes)}.'
    irreversible = _irreversible(record) if direction == "undo" else ()
    reasons = outcome.left_alone | _by_others(record)
    for path, place in outcome.set_aside.items():
        if path in reasons:
            reasons[path] += f"; mm's copy is {_code(quoted(place))}"
    left_alone = _reasons(reasons)
    return Report(record.question, summary, len(changes), files, left_alone, irreversible)


def markdown(report: Report) -> str:
    paragraphs = [re.sub(r"[\\`*_\[\]<>!]", r"\\\g<0>", report.summary)]
    if report.files:
        items = (f"{file.what} {_code(file.path)}" for file in report.files)
        paragraphs.append(_bullets(items, report.count))
    if report.patch:
        fence = _fence(report.patch, 3)
        paragraphs.append(f"{fence}diff\n{report.patch}{fence}")
    if report.left_alone:
        items = (f"{_code(file.path)}: {file.what}" for file in report.left_alone)
        paragraphs += ["Left alone:", _bullets(items, len(report.left_alone))]
    if report.irreversible:
        paragraphs += [
            "Undo can't take back:",
            _bullets(report.irreversible, len(report.irreversible)),
        ]
    return "\n\n".join(paragraphs)


def for_model(report: Report, direction: Direction) -> str:
    verb = "undone" if direction == "undo" else "put back"
    return (
        f"The user has {verb} the file changes of an earlier question. "
        f"Read these files again before you rely on them.\n\n{markdown(report)}"
    )


def _worth_listing(changes: Sequence[Change]) -> list[Change]:
    """Leave out the folders that come and go with what is in them."""
    parents = {change.path.rpartition(b"/")[0] for change in changes}
    return [change for change in changes if not (change.is_of_folder and change.path in parents)]


def _name(change: Change) -> str:
    suffix = b"/" if is_folder(change.after or change.before) else b""
    return quoted(change.path + suffix)


def _verb(change: Change) -> str:
    if change.before and change.after:
        return "modified"
    return "added" if change.after else "deleted"


def _counted(changes: Sequence[Change]) -> str:
    return "1 file" if len(changes) == 1 else f"{len(changes) or 'no'} files"


def _reasons(reasons: Mapping[bytes, str]) -> list[File]:
    return [File(quoted(path), reasons[path]) for path in sorted(reasons)[:MAX_LISTED]]


def _by_others(record: Record) -> dict[bytes, str]:
    return {path: reason for path, reason in record.unrecorded.items() if reason == BY_OTHERS}


def _irreversible(record: Record) -> list[str]:
    notes = [_INTERRUPTED] if record.interrupted else []
    notes += [_ref_note(*ref) for ref in record.refs[:MAX_LISTED]]
    beyond = (*record.outside, *record.unseen)
    notes += [f"{what}: {_code(subject)}" if subject else what for what, subject in beyond]
    own = {path: reason for path, reason in record.unrecorded.items() if reason != BY_OTHERS}
    return notes + [f"{_code(file.path)}: {file.what}" for file in _reasons(own)]


def _ref_note(name: bytes, old: bytes, new: bytes) -> str:
    def shown(value: bytes) -> str:
        return _code(quoted(value if value.startswith(b"refs/") else value[:_SHORT_DIGEST]))

    ref = f"the ref {_code(quoted(name))}"
    if old and new:
        return f"{ref} moved from {shown(old)} to {shown(new)}"
    return f"{ref} was created at {shown(new)}" if new else f"{ref} was deleted from {shown(old)}"


def _bullets(items: Iterable[str], count: int) -> str:
    lines = [f"- {item}" for item in islice(items, _MAX_SHOWN)]
    if count > len(lines):
        lines.append(f"- and {count - len(lines):,} more")
    return "\n".join(lines)


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    fence = _fence(text, 1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}"
