import ctypes
import platform
from types import SimpleNamespace

import pytest

from dco_cli.cli.startup import keep_freed_memory

TRIM, MMAP = -1, -3


@pytest.mark.parametrize(
    ("mmap_limit", "expected"),
    [(2**40, {MMAP: 2**30, TRIM: 2**30}), (2**25, {MMAP: 2**25, TRIM: 2**30}), (2**19, {})],
    ids=["glibc 2.35", "earlier glibc", "32-bit glibc"],
)
def test_the_allocator_is_tuned_whole_or_not_at_all(monkeypatch, mmap_limit, expected):
    """With the trim threshold alone, glibc maps every large tensor anew, which is slower than no tuning."""
    accepted = {}

    def mallopt(option, value):
        if option == MMAP and value > mmap_limit:
            return 0
        accepted[option] = value
        return 1

    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", ""))
    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(mallopt=mallopt))
    keep_freed_memory()
    assert accepted == expected
