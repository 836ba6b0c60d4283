"""A child that serves one GGUF file on a Unix socket in its directory, until SIGTERM."""

import os
import signal
import sys
from pathlib import Path

import xllamacpp  # type: ignore[import-untyped]

from mmclient import platform

_MAX_THREADS = 8  # beyond this, memory is the limit
_PROMPT_CACHE_MIB = 512  # earlier prompts, so that agents who take turns each keep their prefix


def main(model: str, alias: str, socket: str, window: str) -> None:
    params = xllamacpp.CommonParams()
    params.model.path = model
    params.model_alias = {alias}
    params.hostnames = [socket]
    params.n_ctx = int(window)
    params.n_parallel = 1  # requests queue, and each has the whole window
    threads = min(len(platform.usable_cpus()), _MAX_THREADS)
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    params.cache_ram_mib = _PROMPT_CACHE_MIB
    params.ui = False

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})  # before any thread starts
    try:
        server = xllamacpp.Server(params)
        print(server.listening_address, flush=True)
        signal.sigwait({signal.SIGTERM})
    except RuntimeError as error:
        sys.exit(str(error))
    finally:
        Path(socket).unlink(missing_ok=True)
    os._exit(0)  # without waiting for a reply that nobody will read


if __name__ == "__main__":
    main(*sys.argv[1:])
