"""A child that downloads and converts the embedded model, and prints its progress as JSON lines."""

import fcntl
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import msgspec
from huggingface_hub import hf_hub_download
from tqdm import tqdm

from mmd.events import Progress
from mmd.models.local.convert import SMALL_FILES, WEIGHTS, convert
from mmd.models.local.embedded import REPOSITORY, REVISION

_URL_SECRETS = re.compile(r"(?<=//)[^/\s]*@|\?\S+")


def _report(label: str, done: int, total: int) -> None:
    print(msgspec.json.encode(Progress(label, done, total)).decode(), flush=True)


class _Download(tqdm):  # type: ignore[type-arg]
    def __init__(self, total: int | None = None, initial: int = 0, **_: Any) -> None:
        super().__init__(total=total, initial=initial, mininterval=0.2)

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if self.total and self.n < self.total:
            _report("Downloading the embedded model", int(self.n), int(self.total))

    def close(self) -> None:
        self.disable = True


def _build(target: Path) -> None:
    work = target.with_suffix(".download")
    for name in SMALL_FILES:
        hf_hub_download(REPOSITORY, name, revision=REVISION, local_dir=work)
    hf_hub_download(REPOSITORY, WEIGHTS, revision=REVISION, local_dir=work, tqdm_class=_Download)
    size = (work / WEIGHTS).stat().st_size
    _report("Downloading the embedded model", size, size)
    unfinished = work / target.name
    convert(work, unfinished, lambda done, total: _report("Converting it", done, total))
    with unfinished.open("rb") as file:
        os.fsync(file.fileno())
    unfinished.replace(target)
    shutil.rmtree(work)


def main(target: Path) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.with_suffix(".lock").open("w") as lock:  # daemons may share a cache
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                _build(target)
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split()) or type(error).__name__
        sys.exit("\n" + _URL_SECRETS.sub("", cause))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
