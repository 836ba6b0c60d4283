"""Take page faults ahead of a run, and in bulk. They are half the time of a Go module's run.

This changes no byte and no protection. Where the kernel cannot do it, a run is only slower.
"""

import itertools
import mmap

from mmclient import platform

MAX_SURVEYED_BYTES = 16 << 20
MAX_SPANS = 8
MAX_SPAN_PAGES = 128
_MIN_SPAN_PAGES = 4

Spans = list[tuple[int, int]]
"""Offsets and lengths, in bytes."""


def written_spans(address: int, size: int) -> Spans:
    """Return the longest stretches of this memory that were written to."""
    try:
        survey = platform.written_pages(address, min(size, MAX_SURVEYED_BYTES))
    except OSError:
        return []
    spans = []
    offset = 0
    for written, pages in itertools.groupby(survey):
        count = len(list(pages))
        if written and count >= _MIN_SPAN_PAGES:
            spans.append((offset, min(count, MAX_SPAN_PAGES) * mmap.PAGESIZE))
        offset += count * mmap.PAGESIZE
    return sorted(spans, key=lambda span: -span[1])[:MAX_SPANS]


def populate(address: int, spans: Spans) -> None:
    for offset, length in spans:
        platform.populate_pages(address + offset, length)
