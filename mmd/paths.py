"""Questions about paths that need no file system."""


def relative_to(folder: str, path: str) -> str | None:
    """Return the rest of `path` if it lies strictly inside `folder`. Both are resolved."""
    prefix = folder if folder.endswith("/") else f"{folder}/"
    return path.removeprefix(prefix) if path.startswith(prefix) else None


def is_within(folder: str, path: str) -> bool:
    """Return whether `path` is `folder` or lies inside it. Both are resolved."""
    return path == folder or relative_to(folder, path) is not None
