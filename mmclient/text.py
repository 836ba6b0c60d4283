"""Shows text from models, hooks and files without letting it act on the terminal."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

_CONTROLS = (*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029)
_BIDI_MARKS = (0x061C, 0x200E, 0x200F, *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {
    code: ascii(chr(code))[1:-1] for code in _CONTROLS + _BIDI_MARKS if chr(code) not in "\n\t"
}


def inert(text: str) -> str:
    """Return `text` with control characters and bidi marks spelt out. Newlines and tabs stay."""
    return text.translate(_ESCAPES).encode(errors="backslashreplace").decode()


def one_line(text: str) -> str:
    """Return `text`, inert and on a single line."""
    return " ".join(inert(text).split())


def hook_list(runs: "Iterable[Mapping[str, Any]]") -> list[str]:
    """Return the lines of `displayHooks`."""
    shown = enumerate((run for run in runs if run["display"]), 1)
    return [
        one_line(
            f"🪝 {n}. {run['event']} {run['subject'] or ''} · {run['hook']} → {run['outcome']}"
        )
        for n, run in shown
    ]
