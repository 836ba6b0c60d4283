import sys
import tempfile
from pathlib import Path

import atheris

name, *options = sys.argv[1:] or [""]
libraries = ["ruamel"] if name in ("agent-file", "skill") else []  # slow to instrument
with atheris.instrument_imports(include=["mmclient", "mmctl", "mmd", *libraries]):
    from tests.fuzz.targets import TARGETS

if name not in TARGETS:
    sys.exit(f"usage: python -m tests.fuzz {'|'.join(TARGETS)} [LIBFUZZER OPTIONS]")
target, seeds = TARGETS[name]
corpus = tempfile.mkdtemp(prefix="mm-fuzz-")
for number, seed in enumerate(seeds):
    Path(corpus, str(number)).write_bytes(seed)
atheris.Setup([sys.argv[0], corpus, "-max_len=2048", "-timeout=10", *options], target)
atheris.Fuzz()
