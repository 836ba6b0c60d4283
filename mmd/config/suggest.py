"""What to tell someone who wrote a name that does not exist."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_LISTED = 20
_MAX_QUOTED = 60


def nearest(name: str, valid: Iterable[str]) -> str:
    """Return a hint to append to a message: the closest valid name, or else all of them."""
    names = list(valid)
    by_folded = {_fold(candidate): candidate for candidate in names}
    if close := get_close_matches(_fold(name[:_MAX_QUOTED]), by_folded, n=1):
        return f"; did you mean {by_folded[close[0]]}?"
    if not names:
        return "; there are none"
    more = ", …" if len(names) > _MAX_LISTED else ""
    return f"; the valid names are {', '.join(names[:_MAX_LISTED])}{more}"


def quoted(text: str) -> str:
    """Shorten and escape the user's own text, for a message."""
    return repr(text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}…")


def _fold(name: str) -> str:
    return name.casefold().replace("_", "").replace("-", "")
