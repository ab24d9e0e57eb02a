"""Locks memory, which the standard library cannot do."""

cimport cython
from libc.errno cimport errno
from libc.stdint cimport uint8_t
from posix.mman cimport mlock, munlock

import os


@cython.boundscheck(False)
def set_locked(const uint8_t[::1] memory not None, bint locked):
    cdef int error = 0
    cdef size_t size = memory.shape[0]
    if size:
        with nogil:
            if mlock(&memory[0], size) if locked else munlock(&memory[0], size):
                error = errno
    if error:
        raise OSError(error, os.strerror(error))
