"""A page of a file that the disk cannot read, as Python's own reads in this process meet it."""

import errno
import os

PAGE_BYTES = 4096


def spoil_page(monkeypatch, path, start, *, short_reads=True):
    """Fail the page at `start` until it is written whole.

    The page cache gives what lies before a bad page. Without `short_reads`, the whole read fails.
    """
    spoiled, pread, pwrite = [os.stat(path)], os.pread, os.pwrite
    stop = start + PAGE_BYTES

    def is_spoiled(descriptor):
        return any(os.path.samestat(os.fstat(descriptor), each) for each in spoiled)

    def read(descriptor, size, position):
        if position < stop and position + size > start and is_spoiled(descriptor):
            if position >= start or not short_reads:
                raise OSError(errno.EIO, "Input/output error")
            size = start - position
        return pread(descriptor, size, position)

    def write(descriptor, data, position):
        if position <= start and position + len(data) >= stop and is_spoiled(descriptor):
            spoiled.clear()
        return pwrite(descriptor, data, position)

    monkeypatch.setattr(os, "pread", read)
    monkeypatch.setattr(os, "pwrite", write)
