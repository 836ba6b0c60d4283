"""A sandbox's bounds in words, for people and for the model."""

from collections.abc import Mapping
from contextlib import suppress

from mmd.errors import MmError
from mmd.paths import is_within
from mmd.sandbox.bounds import Bounds
from mmd.sandbox.hosts import load_always
from mmd.sandbox.layout import Layout
from mmd.sandbox.safe_files import is_within_any, shown
from mmd.sandbox.view import OWN_FOLDER

Rows = list[tuple[str, list[str]]]

NO_PROJECT = "every call leaves it, since a home folder is no project; start mm in a project"


def summary(bounds: Bounds) -> str:
    """Return one line for the banner."""
    if bounds.project is None:
        return NO_PROJECT
    root = _from_home(bounds.project.root, bounds.home)
    parts = [f"{root} is read-only" if bounds.read_only else f"can change {root}"]
    if bounds.write:
        more = ", ".join(_from_home(path, bounds.home) for path in bounds.write)
        parts.append(f"{'can change' if bounds.read_only else 'and'} {more}")
    hosts = f"can reach {', '.join(bounds.network)}" if bounds.network else "asks for each host"
    return f"{', '.join(parts)}; {hosts}"


def for_model(bounds: Bounds) -> str:
    if bounds.project is None:
        return "There is no project here, so the user must approve every command and file change."
    changeable = [] if bounds.read_only else [bounds.project.root]
    changeable += [*bounds.write, "/tmp"]
    sentences = [
        f"Commands run in a sandbox. They can change only {', '.join(changeable)}",
        "The user's home, secret files and other hosts are out of reach",
    ]
    if bounds.read:
        sentences.append(f"They can also read {', '.join(bounds.read)}")
    if bounds.network:
        sentences.append(f"They can reach {', '.join(bounds.network)}")
    return shown(". ".join(sentences)) + "."


def bounds_rows(bounds: Bounds, env: Mapping[str, str]) -> Rows:
    """Return the bounds as the `sandbox` keys set them."""
    if bounds.project is None:
        return []
    root = bounds.project.root
    always: list[str] = []
    with suppress(MmError):
        always = load_always(env).get(root, [])
    rows = [
        ("project", [f"{root} (read-only)" if bounds.read_only else root]),
        ("write", list(bounds.writable)),
        ("read", list(bounds.read)),
        ("network", [*bounds.network, *(f"{host} (always)" for host in always)]),
        ("publish", [str(port) for port in bounds.publish]),
        ("outside", [rule.pattern or "*" for rule in bounds.outside]),
        ("ceilings", [str(ceiling.origin) for ceiling in bounds.ceilings]),
    ]
    return [(label, list(map(shown, values))) for label, values in rows if values]


def layout_rows(bounds: Bounds, layout: Layout) -> Rows:
    """Return what a box would hold now."""
    view = layout.view
    rows: dict[str, list[str]] = {"private": [], "visible": [], "protected": [], "hidden": []}
    for path, mount in view.in_order():
        in_project = is_within_any(bounds.untrusted, path)
        if mount.kind == "private":
            kept = f" (kept in {mount.source})" if path != "/tmp" else ""
            rows["private"].append(path + kept)
        elif mount.kind in ("read", "copy") and path != OWN_FOLDER:
            is_guarded = view.above(path)[1].kind == "write"
            rows["protected" if is_guarded else "visible"].append(path)
        elif mount.kind in ("masked", "hidden") and in_project:
            rows["hidden"].append(path)
    return [(label, list(map(shown, values))) for label, values in rows.items() if values]


def _from_home(path: str, home: str) -> str:
    return shown("~" + path.removeprefix(home) if home != "/" and is_within(home, path) else path)
