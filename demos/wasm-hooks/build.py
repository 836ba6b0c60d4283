"""Build the modules in hooks/ from their Zig source, or check that they match it."""

import argparse
import subprocess
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path

ZIG_VERSION = "0.17.1"  # Another version gives other bytes.
MODULES = ("audit_log", "bash_guard", "secret_filter")
STACK_BYTES = 64 * 1024
FLAGS = f"-target wasm32-wasi -O ReleaseSmall -fstrip -fsingle-threaded --stack {STACK_BYTES}"
HERE = Path(__file__).resolve().parent


def build(name: str) -> bytes:
    """Compile one module."""
    with tempfile.TemporaryDirectory() as scratch:
        source = HERE / "hooks-src" / f"{name}.zig"
        command = [sys.executable, "-m", "ziglang", "build-exe", str(source), *FLAGS.split()]
        if subprocess.run(command, cwd=scratch, check=False).returncode:
            sys.exit(f"{source.name} does not compile")
        return Path(scratch, f"{name}.wasm").read_bytes()


def main() -> None:
    """Write the modules, or with --check exit 1 if one differs from its source."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare, and write nothing")
    check = parser.parse_args().check
    if ZIG_VERSION not in [found.version for found in distributions(name="ziglang")]:
        sys.exit(f"The build needs Zig: pip install ziglang=={ZIG_VERSION}")
    for name in MODULES:
        module, built = HERE / "hooks" / f"{name}.wasm", build(name)
        if not check:
            module.write_bytes(built)
        elif not module.exists() or module.read_bytes() != built:
            sys.exit(f"{module.name} differs from its source: run build.py")
        print(f"{module.name}: {len(built)} bytes")


if __name__ == "__main__":
    main()
