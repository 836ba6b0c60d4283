"""Writing starter files."""

import os

from mmclient.contract import Failure
from mmctl.manage.output import place

_TEMPLATES = os.path.join(os.path.dirname(os.path.dirname(__file__)), "templates")


def template(name: str) -> str:
    with open(os.path.join(_TEMPLATES, name), encoding="utf-8") as file:
        return file.read()


def require_absent(*paths: str) -> None:
    if taken := next(filter(os.path.lexists, paths), None):
        raise Failure(f"{place(taken)} already exists; nothing was written")


def create(path: str, text: str) -> None:
    """Write a file that does not exist yet, and the folders above it."""
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "x", encoding="utf-8") as file:
        file.write(text)
