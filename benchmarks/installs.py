"""What is measured: mm as a user installs it, and the peers, each at a pinned version."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROGRAMS = Path(__file__).with_name("programs")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mm-benchmarks")
VERSIONS = {
    "openai-agents": "0.30.0",
    "openai": "3.77.0",
    "Claude Code": "2.1.358",
    "aichat": "0.30.0",
    "srt": "0.0.84",
    "Codex": "0.177.4",
}
_UV = (sys.executable, "-m", "uv", "--quiet")


def _run(*command, **env):
    subprocess.run(command, env=os.environ | env, check=True, stdout=subprocess.DEVNULL)


def _make_venv(folder, *requirements):
    _run(*_UV, "venv", "--allow-existing", "--python", sys.executable, folder)
    _run(*_UV, "pip", "install", "--compile-bytecode", "--python", folder, *requirements)


def _npm_install(folder, package):
    _run("npm", "install", "--no-audit", "--no-fund", "--prefix", folder, package)


def _conda_install(folder, *packages):
    channel = ("--override-channels", "--channel", "conda-forge")
    _run("micromamba", "create", "--yes", "--prefix", folder, *channel, *packages)


def mm():
    """Install this tree, with bytecode. An editable install would slow every start of Python."""
    _make_venv(CACHE / "mm", "--reinstall-package", "mm", ROOT)
    return CACHE / "mm" / "bin"


def _provided(name, path, install):
    """`path`, or None after saying why it can't be had."""
    try:
        install()
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"{name} is missing: {error}", file=sys.stderr)
        return None
    return path


def _peer(name, program, install):
    folder = CACHE / f"{name.lower().replace(' ', '-')}-{VERSIONS[name]}"

    def install_once():
        if not (folder / "installed").exists():
            install(folder, VERSIONS[name])
            (folder / "installed").touch()

    return _provided(name, folder / program, install_once)


@cache
def openai_agents():
    def install(folder, version):
        _make_venv(folder, f"openai-agents=={version}", f"openai=={VERSIONS['openai']}")

    return _peer("openai-agents", "bin/python", install)


@cache
def claude_code():
    def install(folder, version):
        _npm_install(folder, f"@anthropic-ai/claude-code@{version}")

    return _peer("Claude Code", "node_modules/.bin/claude", install)


@cache
def aichat():
    def install(folder, version):
        _conda_install(folder, f"aichat={version}")

    return _peer("aichat", "bin/aichat", install)


@cache
def srt():
    """The folder of Anthropic's sandbox runtime. `tools/bin` has the programs that it needs."""

    def install(folder, version):
        _npm_install(folder, f"@anthropic-ai/sandbox-runtime@{version}")
        _conda_install(folder / "tools", "socat", "ripgrep", "nodejs>=22.12")

    return _peer("srt", "", install)


@cache
def codex():
    def install(folder, version):
        _npm_install(folder, f"@openai/codex@{version}")

    return _peer("Codex", "node_modules/.bin/codex", install)


@cache
def node():
    return _provided("Node", shutil.which("node"), lambda: _run("node", "--version"))


@cache
def go_guard():
    module = CACHE / "guard.wasm"
    build = ("go", "build", "-o", module, PROGRAMS / "guard.go")
    return _provided("Go", module, lambda: _run(*build, GOOS="wasip1", GOARCH="wasm"))
