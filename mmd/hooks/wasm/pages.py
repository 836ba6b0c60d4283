"""Page faults, taken ahead of a run and in bulk. They are half the time of a Go module's run.

This changes no byte and no protection. Where the kernel cannot do it, a run is only slower.
"""

import ctypes
import itertools
import mmap

MAX_SURVEYED_BYTES = 16 << 20
MAX_SPANS = 8
MAX_SPAN_PAGES = 128
_MIN_SPAN_PAGES = 4
_MADV_POPULATE_WRITE = 23
# Bits of an entry in /proc/self/pagemap; see the kernel's admin-guide/mm/pagemap.
_ENTRY_BYTES = 8
_PRESENT, _FILE_BACKED, _EXCLUSIVE = 1 << 63, 1 << 61, 1 << 56

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)

Spans = list[tuple[int, int]]
"""Offsets and lengths, in bytes."""


def written_spans(address: int, size: int) -> Spans:
    """The longest stretches of this memory that were written to."""
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            pagemap.seek(address // mmap.PAGESIZE * _ENTRY_BYTES)
            entries = pagemap.read(min(size, MAX_SURVEYED_BYTES) // mmap.PAGESIZE * _ENTRY_BYTES)
    except OSError:
        return []
    spans, offset = [], 0
    for written, pages in itertools.groupby(memoryview(entries).cast("Q"), _was_written):
        count = len(list(pages))
        if written and count >= _MIN_SPAN_PAGES:
            spans.append((offset, min(count, MAX_SPAN_PAGES) * mmap.PAGESIZE))
        offset += count * mmap.PAGESIZE
    return sorted(spans, key=lambda span: -span[1])[:MAX_SPANS]


def populate(address: int, spans: Spans) -> None:
    for offset, length in spans:
        _madvise(address + offset, length, _MADV_POPULATE_WRITE)


def _was_written(entry: int) -> bool:
    return entry & (_PRESENT | _FILE_BACKED | _EXCLUSIVE) == _PRESENT | _EXCLUSIVE
