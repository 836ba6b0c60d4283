"""Where a path that a model wrote really leads."""

import os
from fnmatch import fnmatchcase

from mmd.errors import ToolError
from mmd.processes import ProcessEnv

MAX_PATH_CHARACTERS = 4096
_SECRET_NAMES = (
    *(".env*", "*.pem", "id_*", "*.key", "*credentials", "*credentials.json"),
    *(".netrc", ".npmrc", ".pgpass", ".pypirc"),
)


def resolve(path: str, place: ProcessEnv) -> str:
    """An absolute path with no link in it. The file need not exist."""
    if not path or "\0" in path or len(path) > MAX_PATH_CHARACTERS:
        raise ToolError("`path` is not the name of a file")
    if path.startswith("~/") and (home := place.env.get("HOME")):
        path = home + path[1:]
    try:
        return os.path.realpath(os.path.join(place.cwd, path)).encode().decode()
    except UnicodeEncodeError as error:  # neither a hook nor the user could be told of it
        raise ToolError(f"{path} is a link to a name that is not UTF-8") from error
    except (OSError, RecursionError) as error:
        raise ToolError(f"the links in {path} cannot be followed") from error


def is_named_like_a_secret(path: str) -> bool:
    name = os.path.basename(path).lower()
    return any(fnmatchcase(name, pattern) for pattern in _SECRET_NAMES)
