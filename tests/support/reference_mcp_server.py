"""The protocol's reference server, `@modelcontextprotocol/server-everything`, from npm."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

PACKAGE = "@modelcontextprotocol/server-everything"
VERSION = "2026.8.31"


def install():
    """Return the path of the server's script. It is installed once, in the tests' cache."""
    if not shutil.which("npm"):
        pytest.skip("npm is not installed")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "mm-tests" / f"server-everything-{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            options = ["--no-audit", "--no-fund", "--ignore-scripts", "--prefix", folder]
            subprocess.run(["npm", "install", *options, f"{PACKAGE}@{VERSION}"], check=True)
            (folder / "installed").touch()
    return folder / "node_modules" / PACKAGE / "dist/index.js"
