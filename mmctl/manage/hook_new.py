"""`mmctl hook new`: write a guard that passes its tests."""

import os
import re
import shutil
import subprocess
import sys

from mmclient import contract
from mmclient.contract import Failure
from mmctl.manage.files import create, require_absent, template
from mmctl.manage.output import show
from mmctl.stdio import warn

_ENTRIES = {
    "py": "python: ./hooks/NAME.py",
    "js": 'command: node "$MM_CONFIG_DIR/hooks/NAME.js"',
    "go": "wasm: ./hooks/NAME.wasm",
}
_GO_TARGET = {"GOOS": "wasip1", "GOARCH": "wasm"}


def new(name: str, lang: str) -> None:
    # The name goes into paths, YAML and shell commands as it is.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        rule = "use up to 64 letters, digits, - and _, starting with a letter or digit"
        raise Failure(f"{name!r} cannot name a hook: {rule}", contract.BAD_USAGE)
    if lang == "py" and name in sys.stdlib_module_names:
        problem = f"a script beside {name}.py would import it in place of Python's own module"
        raise Failure(f"choose another name: {problem}", contract.BAD_USAGE)
    guards = f"{name}.yaml"
    source = hook = f"hooks/{name}.{lang}"
    if lang == "go":
        source = f"hooks-src/{name}/main.go"
        hook = f"hooks/{name}.wasm"
    entry = _ENTRIES[lang].replace("NAME", name)
    require_absent(guards, source, hook)
    create(source, template(f"hook.{lang}"))
    create(
        guards, template("guards.yaml").replace("GUARDS", guards).replace("- RUNNER", f"- {entry}")
    )
    show(f"Wrote {source} and {guards}")
    if lang == "go":
        _build(source, hook)
    elif lang == "js" and not shutil.which("node"):
        warn("mmctl: the hook needs node, which is not on your PATH")
    show(f"Test it:  mmctl hook test {guards}", f"Use it, in an agent file:  include: [{guards}]")


def _build(source: str, module: str) -> None:
    os.makedirs(os.path.dirname(module), exist_ok=True)
    builds: dict[str, tuple[dict[str, str], str]] = {
        "tinygo": ({}, f"tinygo build -o {module} -target=wasip1 -no-debug {source}"),
        "go": (_GO_TARGET, f"go build -o {module} {source}"),
    }
    written = {
        compiler: " ".join([*map("=".join, env.items()), command])
        for compiler, (env, command) in builds.items()
    }
    if not (compiler := next(filter(shutil.which, builds), None)):
        show("Neither TinyGo nor Go is on your PATH. Build the module with either:")
        show(*(f"  {line}" for line in written.values()))
        return
    env, command = builds[compiler]
    show(f"Building it, as you will after each change:  {written[compiler]}")
    if subprocess.run(command.split(), env=os.environ | env, check=False).returncode:
        raise Failure(f"{compiler} could not build {source}")
