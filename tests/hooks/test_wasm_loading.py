"""Checking, compiling and caching modules."""

import os
import shutil
import stat
from pathlib import Path

import pytest
from wasmtime import wat2wasm

from mmd.hooks.wasm.cache import MAX_DISK_FILES
from tests.support import wasm_modules as wasm
from tests.support.wasm_modules import guarded

BAD_USAGE, REFUSED = 2, 3
DENY = wasm.replying(action="deny", reason="not today")


def assembled(source):
    return bytes(wat2wasm(source))


def compiles(mm):
    return mm.log().count("wasm compiled")


def cached(mm):
    return sorted((mm.home / "cache/wasm").iterdir())


def assert_denies(mm, agent):
    assert "not today" in mm.run(agent, "-p", "hi", status=REFUSED).stderr


UNUSABLE = {
    "script": (b"#!/bin/sh\n", "is not a WebAssembly module"),
    "text format": (b"(module)", "is not a WebAssembly module"),
    "cut short": (wasm.PASS[:50], "unexpected end-of-file"),
    "component": (assembled("(component)"), "is a component"),
    "unknown import": (
        assembled('(module (import "env" "fetch" (func)))'),
        "has unknown imports: 'env.fetch'",
    ),
    "mistyped import": (
        assembled('(module (import "wasi_snapshot_preview1" "fd_read" (func)))'),
        "imports WASI with a wrong type",
    ),
    "library": (assembled("(module)"), "has no _start function"),
    "odd entry": (
        assembled('(module (func (export "_start") (param i32)))'),
        "takes or returns values",
    ),
    "two memories": (wasm.module(extra="(memory 1)"), "multiple memories"),
}


@pytest.mark.parametrize(("code", "cause"), UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_module_is_a_load_error(mm, model, code, cause):
    stderr = mm.run(guarded(mm, code), "-p", "hi", status=BAD_USAGE).stderr
    assert cause in stderr
    assert "agent.yaml:" in stderr
    assert not model.requests


def test_one_content_is_compiled_once_even_across_a_restart(mm):
    agents = [guarded(mm, DENY, f"agent{number}") for number in range(4)]
    mm.ctl("start", status=0)
    racers = [mm.spawn("mm", agent, "-p", "hi") for agent in agents]
    assert [racer.wait() for racer in racers] == [REFUSED] * 4
    mm.stop_daemon()
    assert_denies(mm, agents[0])
    assert compiles(mm) == 1


def test_the_cache_is_private(mm):
    mm.run(guarded(mm, DENY), "-p", "hi", status=REFUSED, umask=0)
    [file] = cached(mm)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


DAMAGE = {
    "a flipped bit": flip_a_bit,
    "emptied": lambda file: file.write_bytes(b""),
    "deleted": lambda file: shutil.rmtree(file.parents[1]),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_cache_harms_no_run_and_is_rebuilt(mm, damage):
    agent = guarded(mm, DENY)
    assert_denies(mm, agent)
    damage(*cached(mm))
    assert_denies(mm, agent)
    for _ in range(2):
        mm.stop_daemon()
        assert_denies(mm, agent)
    assert compiles(mm) == 2


def test_one_modules_code_is_not_taken_for_anothers(mm):
    mm.ctl("check", guarded(mm, wasm.PASS, "lenient"), status=0)
    [lenient] = cached(mm)
    agent = guarded(mm, DENY)
    assert_denies(mm, agent)
    [strict] = set(cached(mm)) - {lenient}
    shutil.copy(lenient, strict)
    mm.stop_daemon()
    assert_denies(mm, agent)


def test_modules_run_when_the_cache_cannot_be_written(mm):
    mm.write(mm.home / "cache", "a file where the folder should be")
    assert_denies(mm, guarded(mm, DENY))
    assert "wasm cache not saved" in mm.log()


def test_the_oldest_files_leave_a_full_cache(mm):
    for age in range(MAX_DISK_FILES):
        os.utime(mm.write(mm.home / f"cache/wasm/old-{age}", b""), (0, MAX_DISK_FILES - age))
    assert_denies(mm, guarded(mm, DENY))
    names = {file.name for file in cached(mm)}
    assert len(names) == MAX_DISK_FILES
    assert f"old-{MAX_DISK_FILES - 1}" not in names


def test_a_running_session_keeps_the_module_that_it_began_with(mm, model):
    model.always("answered")
    agent = guarded(mm, wasm.PASS)
    client = mm.connect(agent)
    session = client.new_session()
    mm.write("agent.wasm", DENY)
    assert_denies(mm, agent)
    assert client.prompt(session, "hi")["answer"] == "answered"


def test_modules_are_warm_in_workers_and_not_in_the_daemon(mm):
    assert_denies(mm, guarded(mm, DENY))
    warm = mm.connect().call("_mm/status")["warm"]
    assert warm["modules"] == [str(mm.cwd / "agent.wasm")]
    assert warm["wasmWorkers"] >= 1
    assert "libwasmtime" not in Path(f"/proc/{mm.pid}/maps").read_text()
