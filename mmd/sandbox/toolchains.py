"""The folders that commands need to read in order to run the user's programs, and mm itself."""

import glob
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache

import mmclient
import mmd
from mmd.sandbox.project import holds_a_home
from mmd.sandbox.safe_files import (
    Resolved,
    change_mark,
    exists,
    is_within_any,
    parents,
    resolve_all,
)

SYSTEM_FOLDERS = (
    *("/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"),
    *("/nix/store", "/gnu/store", "/var/lib/dpkg", "/var/lib/ca-certificates"),
    *("/sys/devices/system", "/sys/fs/cgroup"),
)
_USUAL_FOLDERS = (
    *(".pyenv", ".local/share/uv/python", ".local/share/uv/tools", ".virtualenvs"),
    *(".local/pipx/venvs", ".local/share/pipx/venvs", ".local/pipx/shared"),
    *(".local/share/pipx/shared", ".local/share/pypoetry/venv", ".conda/envs"),
    *("miniconda3", "anaconda3", "miniforge3", "mambaforge", "micromamba"),
    *(".nvm", ".volta", ".fnm", ".local/share/fnm", ".rustup", ".goenv", ".jenv", ".jdks"),
    *(".sdkman/candidates", ".asdf", ".local/share/mise", ".rbenv", ".tool-versions"),
)
_USUAL_PATTERNS = (".local/lib/python3*/site-packages", "sdk/go[0-9]*")
_ROOT_VARIABLES = (
    *("PYENV_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX", "UV_PYTHON_INSTALL_DIR", "UV_TOOL_DIR"),
    *("NVM_DIR", "VOLTA_HOME", "RUSTUP_HOME", "GOROOT", "JAVA_HOME", "MAVEN_HOME"),
)
_SIGNS_OF_A_PREFIX = (
    *("pyvenv.cfg", "conda-meta", "lib/node_modules", "pkg/tool", "lib/rustlib", "Cellar"),
    *("lib/modules", "lib/jvm.cfg", "bin/m2.conf", "lib/pkgconfig", "libexec"),
)
_SEARCHES_REMEMBERED = 16
_NEVER_WHOLE = (".local", ".cargo", ".config", ".cache", "share")
_SHARED_FOLDERS = ("/tmp", "/var", "/var/tmp", "/run", "/home", "/mnt", "/media", "/dev", "/proc")


@cache
def installation() -> tuple[str, ...]:
    """Return the folders of this mm, of its dependencies and of its Python."""
    packages = os.path.dirname(os.path.dirname(mmd.__file__))
    libraries = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    return (
        sys.prefix,
        sys.base_prefix,
        os.path.realpath(sys.executable),
        *libraries,
        os.path.dirname(mmclient.__file__),
        os.path.join(packages, "mmctl"),
        os.path.join(packages, "mmd"),
    )


def search_path(env: Mapping[str, str]) -> list[str]:
    return env.get("PATH", os.defpath).split(os.pathsep)


def readable_paths(
    env: Mapping[str, str], home: str, untrusted: tuple[str, ...], more: Sequence[str]
) -> tuple[Resolved, ...]:
    """Return the system, mm, the toolchains and `more`. Links in `untrusted` add nothing."""
    folders = tuple(dict.fromkeys(filter(os.path.isabs, search_path(env))))
    named = tuple(filter(os.path.isabs, [*more, *(env.get(name, "") for name in _ROOT_VARIABLES)]))
    return _search(folders, named, home, untrusted, change_mark((home, *folders, *named)))


@lru_cache(_SEARCHES_REMEMBERED)
def _search(
    folders: Sequence[str], named: Sequence[str], home: str, untrusted: Sequence[str], mark: object
) -> tuple[Resolved, ...]:
    paths = [*named, *(f"{home}/{folder}" for folder in _USUAL_FOLDERS)]
    for pattern in _USUAL_PATTERNS:
        paths += glob.glob(f"{glob.escape(home)}/{pattern}")
    for folder in folders:
        for real, links in resolve_all([folder]):
            if not any(is_within_any(untrusted, path) for path in (real, *links)):
                paths += [folder, *_needed_by(real)]
    found = list(resolve_all(filter(exists, [*SYSTEM_FOLDERS, *installation()])))
    toolchains = resolve_all(filter(exists, dict.fromkeys(paths)))
    found += (each for each in toolchains if not _is_too_wide(each.path, home))
    return tuple(
        each
        for each in found
        if exists(each.path) and not any(is_within_any(untrusted, link) for link in each.links)
    )


def _is_too_wide(path: str, home: str) -> bool:
    shared = path in _SHARED_FOLDERS or os.path.dirname(path) == "/home"
    return shared or holds_a_home(path, home) or os.path.basename(path) in _NEVER_WHOLE


def _needed_by(folder: str) -> Iterator[str]:
    """Yield what the programs in a folder of `PATH` need besides."""
    if is_within_any(SYSTEM_FOLDERS, folder):
        return
    yield from _toolchain_around(folder)
    with suppress(OSError):
        links = [entry.path for entry in os.scandir(folder) if entry.is_symlink()]
        for link in links:
            program = os.path.realpath(link)
            beside = os.path.dirname(program) == folder
            if not beside and os.path.isfile(program) and os.access(program, os.X_OK):
                yield from _toolchain_around(os.path.dirname(program))
                yield link


def _toolchain_around(folder: str) -> Iterator[str]:
    for parent in parents(folder):
        if parent.endswith(tuple(f"/{usual}" for usual in _USUAL_FOLDERS)):
            yield parent
    prefix, name = os.path.split(folder)
    if folder.endswith("/.cargo/bin"):
        yield os.path.join(os.path.dirname(prefix), ".rustup")
    elif name in ("bin", "condabin") and any(exists(f"{prefix}/{s}") for s in _SIGNS_OF_A_PREFIX):
        yield prefix
        yield from _base_python(prefix)
    elif "/node_modules/" in folder:
        yield folder.partition("/node_modules/")[0] + "/node_modules"


def _base_python(prefix: str) -> Iterator[str]:
    """Yield the installation that a virtual environment was made from."""
    for python, _ in resolve_all([f"{prefix}/bin/python"]):
        base = os.path.dirname(os.path.dirname(python))
        if base != prefix and glob.glob(f"{glob.escape(base)}/lib/python3*/os.py"):
            yield base
